export type { ContentPart } from "./chat-types.js";
