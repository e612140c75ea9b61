"""OpenAI's Responses client and LangChain for Python, against the server that clients.test.js starts."""

import unittest

import openai
from langchain_openai import ChatOpenAI
from test_client import ABOUT_CAT, COMMON, Finding

CAT_URL = ABOUT_CAT[0]["content"][0]["image_url"]["url"]
HI = [{"role": "user", "content": "Hi"}]


class FrameworksTest(unittest.TestCase):
    def setUp(self):
        self.client = openai.OpenAI(max_retries=0)
        self.addCleanup(self.client.close)

    def plain_chat(self, messages):
        completion = self.client.chat.completions.create(messages=messages, max_tokens=16, **COMMON)
        return completion.choices[0].message.content

    def test_responses_with_text_a_picture_and_a_stream(self):
        responses, options = self.client.responses, {"max_output_tokens": 16, **COMMON}
        self.assertEqual(responses.create(input="Hi", **options).output_text, self.plain_chat(HI))
        about_cat = [{"role": "user", "content": [{"type": "input_image", "image_url": CAT_URL, "detail": "auto"}]}]
        with responses.stream(input=about_cat, **options) as stream:
            pieces = [event.delta for event in stream if event.type == "response.output_text.delta"]
        self.assertEqual("".join(pieces), self.plain_chat(ABOUT_CAT))

    def test_responses_with_a_schema_and_a_tool_round_trip(self):
        responses, tools = self.client.responses, [openai.pydantic_function_tool(Finding)]
        self.assertIsInstance(responses.parse(input="Hi", text_format=Finding, **COMMON).output_parsed, Finding)
        first = responses.parse(input=HI, tools=tools, tool_choice={"type": "function", "name": "Finding"}, **COMMON)
        [call] = first.output
        self.assertIsInstance(call.parsed_arguments, Finding)
        result = {"type": "function_call_output", "call_id": call.call_id, "output": "Done."}
        second = responses.parse(input=[*HI, call, result], tools=tools, max_output_tokens=16, **COMMON)
        self.assertTrue(second.output_text)
        self.assertGreater(second.usage.input_tokens, first.usage.total_tokens)

    def test_langchain_with_text_a_picture_and_a_stream(self):
        model = ChatOpenAI(max_tokens=16, max_retries=0, **COMMON)
        self.assertEqual(model.invoke("Hi").content, self.plain_chat(HI))
        self.assertEqual("".join(chunk.content for chunk in model.stream(ABOUT_CAT)), self.plain_chat(ABOUT_CAT))

    def test_langchain_with_a_schema_and_a_tool_round_trip(self):
        model = ChatOpenAI(max_tokens=200, max_retries=0, **COMMON)
        self.assertIsInstance(model.with_structured_output(Finding).invoke("Hi"), Finding)
        first = model.bind_tools([Finding], tool_choice="Finding").invoke(HI)
        [call] = first.tool_calls
        Finding.model_validate(call["args"])
        result = {"role": "tool", "tool_call_id": call["id"], "content": "Done."}
        second = model.bind_tools([Finding]).invoke([*HI, first, result])
        self.assertTrue(second.content)
        self.assertGreater(second.usage_metadata["input_tokens"], first.usage_metadata["total_tokens"])
