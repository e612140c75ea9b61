"""`ocellus run` as a chat, in a terminal."""

import os
import re
import tempfile
import unittest
from pathlib import Path

import pexpect


class TerminalTest(unittest.TestCase):
    def test_pictures_editing_and_stopping(self):
        cache = tempfile.TemporaryDirectory()
        self.addCleanup(cache.cleanup)
        chat = pexpect.spawn(
            os.environ["OCELLUS"],
            ["run", "models/smolvlm", "--temperature", "0", "--detail", "low", "--max-tokens", "400"],
            cwd=Path(__file__).parent / "../fixtures",
            env={**os.environ, "TERM": "xterm", "OCELLUS_CACHE": cache.name},
            timeout=120,
        )
        self.addCleanup(chat.close)

        def say(keys, expected):
            # The line editor switches bracketed paste on when it starts to read.
            chat.expect(re.escape("\x1b[?2004h"))
            chat.send(keys + "\r")
            chat.expect(expected)

        say("/image absent.png", "absent.png cannot be read")
        # Ctrl-A goes to the start of the line.
        say("help\x01/", "adds a picture")
        say("/image 'images/cat.png'", "\n")
        say("Hi", r"\(pictures [\d.]+ s, prefill \d+ tokens at [\d.]+ tokens/s, decode \d+ tokens at [\d.]+ tokens/s\)")
        say("/clear", "\n")
        say("Hi", r"2004l\s+\S+ \S+ ")
        chat.sendintr()
        chat.expect(r"\(stopped\)")
        say("More", r"after \d+ cached")
        say("/exit", pexpect.EOF)
        self.assertEqual(chat.wait(), 0)
