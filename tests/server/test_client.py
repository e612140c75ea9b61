"""OpenAI's Python client against the server that clients.test.js starts."""

import base64
import unittest
from pathlib import Path
from typing import Literal

import openai
import pydantic

CAT = base64.b64encode((Path(__file__).parent / "../fixtures/images/cat.png").read_bytes()).decode()
ABOUT_CAT = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{CAT}"}}]}]
COMMON = {"model": "any", "temperature": 0}


class Place(pydantic.BaseModel):
    indoors: bool


class Finding(pydantic.BaseModel):
    animal: Literal["cat", "dog"]
    legs: int = pydantic.Field(ge=0, le=9)
    place: Place | None


class ClientTest(unittest.TestCase):
    def setUp(self):
        client = openai.OpenAI(max_retries=0)
        self.addCleanup(client.close)
        self.chat = client.chat.completions

    def test_a_stream_adds_up_to_the_whole_answer(self):
        whole = self.chat.create(messages=ABOUT_CAT, max_completion_tokens=12, **COMMON)
        options = {"stream": True, "stream_options": {"include_usage": True}}
        *chunks, last = self.chat.create(messages=ABOUT_CAT, max_completion_tokens=12, **options, **COMMON)
        text = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
        self.assertEqual((text, chunks[-1].choices[0].finish_reason), (whole.choices[0].message.content, "length"))
        self.assertEqual(last.usage.prompt_tokens_details.cached_tokens, whole.usage.prompt_tokens - 1)

    def test_a_structured_answer_parses(self):
        message = self.chat.parse(messages=ABOUT_CAT, response_format=Finding, **COMMON).choices[0].message
        self.assertIsInstance(message.parsed, Finding)

    def test_a_tool_round_trip(self):
        tools = [openai.pydantic_function_tool(Finding), openai.pydantic_function_tool(Place)]
        choice = {"type": "function", "function": {"name": "Place"}}
        messages = [{"role": "developer", "content": "Be brief."}, {"role": "user", "content": "Hi"}]
        with self.chat.stream(
            messages=messages, tools=tools, tool_choice=choice, **COMMON, stream_options={"include_usage": True}
        ) as stream:
            first = stream.get_final_completion()
        [call] = first.choices[0].message.tool_calls
        self.assertIsInstance(call.function.parsed_arguments, Place)
        messages += [first.choices[0].message, {"role": "tool", "tool_call_id": call.id, "content": "Done."}]
        second = self.chat.create(messages=messages, tools=tools, max_tokens=4, **COMMON)
        self.assertGreater(second.usage.prompt_tokens, first.usage.prompt_tokens + 20)
        self.assertTrue(second.choices[0].message.content)

    def test_errors_have_their_classes(self):
        with self.assertRaises(openai.BadRequestError) as caught:
            self.chat.create(messages=[{"role": "user", "content": "word " * 9000}], stream=True, **COMMON)
        self.assertEqual(caught.exception.code, "context_length_exceeded")
        with self.assertRaises(openai.AuthenticationError), openai.OpenAI(api_key="wrong") as stranger:
            stranger.models.list()
