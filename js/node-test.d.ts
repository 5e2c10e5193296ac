// The part of Node that the tests use. Node's own types would change `setTimeout` for the code that runs in a browser.

declare module "node:test" {
  export function test(name: string, run: () => void | Promise<void>): void;
}

declare module "node:assert/strict" {
  const assert: {
    ok(value: unknown): void;
    equal<T>(actual: T, expected: T): void;
    deepEqual<T>(actual: T, expected: T): void;
  };
  export default assert;
}
