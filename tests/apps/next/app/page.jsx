"use client";

import { useEffect } from "react";

// The server imports this too, when it renders the page.
import { ask } from "../ask.js";

export default function Page() {
  useEffect(() => void ask(), []);
  return <p>Next.js</p>;
}
