// Uses Vercel's AI SDK as its guides do, and prints what came of it as JSON.
import { createOpenAI } from "@ai-sdk/openai";
import { generateText, Output, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const [baseURL, api] = process.argv.slice(2);
const model = createOpenAI({ baseURL, apiKey: "none" })[api]("local");
const common = { model, temperature: 0, maxOutputTokens: 100, maxRetries: 0 };

const greeting = [{ role: "user", content: "My name is Ingrid. Greet me in a few words." }];
const first = await generateText({ ...common, messages: greeting });
const second = await generateText({
  ...common,
  messages: [...greeting, ...first.response.messages, { role: "user", content: "Who am I?" }],
  output: Output.object({ schema: z.object({ first_name: z.string() }) }),
});

const cities = [];
const weather = tool({
  description: "Get the weather in a city",
  inputSchema: z.object({ city: z.string() }),
  execute: async ({ city }) => (cities.push(city), { celsius: 17 }),
});
const loop = streamText({
  ...common,
  prompt: "What is the weather in Oslo?",
  tools: { "mcp.sky:weather": weather },
  stopWhen: stepCountIs(3),
});

console.log(
  JSON.stringify({
    secondRequest: second.request.body,
    person: second.output,
    answer: await loop.text,
    cities,
  }),
);
