import { readFileSync } from "node:fs";

export const greeting = () => readFileSync(new URL("./greeting.txt", import.meta.url), "utf8");
export const script = (...steps: object[]) => `SCRIPT<<${JSON.stringify(steps)}>>`;
