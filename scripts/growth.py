"""Measures how the server's CPU time and memory grow with a request's size. It needs Linux; run `scripts/test growth`.

Each size gets a server of its own, under a cap on its address space. Messages go to /api/prompt, which does all
for a request but run the model. The run fails if ten times the size costs over 15 times as much.
"""

import json
import os
import re
import resource
import subprocess
import sys
import tempfile
import urllib.error
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

Json = dict[str, Any]
ROOT = Path(__file__).resolve().parents[1]
MEMORY_CAP = 3 * 10**9
MOST_GROWTH = 15
# Below these, a figure is mostly the clock's and the allocator's noise.
LEAST_MS, LEAST_MB = 5.0, 2.0
RUNS = 5
GREETING = [{"role": "user", "content": "Hi"}]
CHAT = "/v1/chat/completions"


class Cost(NamedTuple):
    outcome: str
    milliseconds: float
    megabytes: float


def with_schema(schema: Json) -> Json:
    form = {"type": "json_schema", "json_schema": {"strict": True, "schema": schema}}
    return {"messages": GREETING, "max_tokens": 1, "response_format": form}


def properties(count: int) -> Json:
    return with_schema({"type": "object", "properties": {f"f{index}": {"type": "string"} for index in range(count)}})


def required_properties(count: int) -> Json:
    names = [f"f{index}" for index in range(count)]
    return with_schema(
        {"type": "object", "properties": {name: {"type": "string"} for name in names}, "required": names}
    )


def references(count: int) -> Json:
    chain = {str(index): {"$ref": f"#/$defs/{index + 1}"} for index in range(count)}
    return with_schema({"$ref": "#/$defs/0", "$defs": chain | {str(count): {"type": "object"}}})


def messages(count: int) -> Json:
    return {"messages": [{"role": "tool", "content": "x" * 300}] * count}


def boxes(count: int) -> Json:
    return {"answer": "a" * count + "[1,2,3,4]" * count, "width": 1, "height": 1}


KINDS: list[tuple[Callable[[int], Json], str, list[int]]] = [
    (messages, "/api/prompt", [30, 300, 3000, 30_000]),
    (properties, CHAT, [50, 500, 5000]),
    (required_properties, CHAT, [100, 1000, 10_000]),
    (references, CHAT, [10, 100, 1000, 10_000]),
    (boxes, "/api/boxes", [1000, 10_000, 100_000]),
]


def post(url: str, body: Json) -> str:
    """The status, or the code of a refusal."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(url, json.dumps(body).encode()) as response:
            response.read()
            return str(response.status)
    except urllib.error.HTTPError as error:
        return str(json.load(error)["error"]["code"])


def kilobytes(process: Path, key: str) -> int:
    return int(re.findall(rf"{key}:\s+(\d+)", (process / "status").read_text())[0])


def milliseconds(process: Path) -> float:
    user, system = (process / "stat").read_text().split()[13:15]
    return 1000 * (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def measure(route: str, body: Json, cache: str) -> Cost:
    command = [str(ROOT / "target/release/ocellus"), "serve", str(ROOT / "tests/fixtures/models/qwen2"), "--port", "0"]
    environment = os.environ | {"OCELLUS_CACHE": cache, "OCELLUS_TUNING": "measure=0"}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as server:
        try:
            resource.prlimit(server.pid, resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
            origin = next(line for line in server.stderr or [] if "Listening" in line).split()[-1].removesuffix("/v1")
            # The first request compiles kernels and builds the grammar engine's tables.
            post(origin + CHAT, properties(1))
            process = Path(f"/proc/{server.pid}")
            (process / "clear_refs").write_text("5")
            start, resident = milliseconds(process), kilobytes(process, "VmRSS")
            outcome = post(origin + route, body)
            peak = kilobytes(process, "VmHWM")
            for _ in range(RUNS - 1):
                post(origin + route, body)
            return Cost(outcome, (milliseconds(process) - start) / RUNS, (peak - resident) / 1000)
        finally:
            server.kill()


def main() -> None:
    print("| Of | Count | Outcome | CPU, ms | Memory, MB | Growth of each |\n|---|---|---|---|---|---|")
    steepest = 0.0
    with tempfile.TemporaryDirectory() as cache:
        for make, route, counts in KINDS:
            last = None
            for count in counts:
                cost, growth = measure(route, make(count), cache), []
                if last:
                    growth = [
                        cost.milliseconds / max(last.milliseconds, LEAST_MS),
                        cost.megabytes / max(last.megabytes, LEAST_MB),
                    ]
                figures = f"{cost.milliseconds:.0f} | {cost.megabytes:.1f} | {', '.join(f'{x:.1f}x' for x in growth)}"
                print(f"| {make.__name__} | {count:,} | {cost.outcome} | {figures} |", flush=True)
                steepest, last = max([steepest, *growth]), cost
    if steepest > MOST_GROWTH:
        sys.exit(f"a cost grew {steepest:.1f} times")


if __name__ == "__main__":
    main()
