// Builds one bundle per folder that has an index.ts.
//   node build.mjs [widget...]   write the bundles
//   node build.mjs --check       fail if the committed ones differ, or are too large
//   node build.mjs --tests       build the unit tests into .build/
import { existsSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { basename } from "node:path";
import { build, transform } from "esbuild";

const OUT = "../sparsewidgets/widgets/static";
const MAX_BYTES = 200_000;
const words = process.argv.slice(2);
const folders = readdirSync(".").filter((name) => name !== "node_modules" && !name.includes("."));

/**
 * Style sheets are global in a notebook, and each widget brings its own copy of the shared rules. Nesting a sheet under
 * its widget's class keeps one widget's copy from overriding another's own rules.
 */
async function scoped(css, scope) {
  const keyframes = /@keyframes[^{]*{(?:[^{}]*{[^{}]*})*}/g;
  const nested = `:where(.${scope}){${css.replace(keyframes, "")}}${(css.match(keyframes) ?? []).join("")}`;
  return (await transform(nested, { loader: "css", minify: true, supported: { nesting: false } })).code;
}

async function bundle(name) {
  const scope = `sw-in-${name}`;
  const { outputFiles } = await build({
    entryPoints: [{ in: `${name}/index.ts`, out: name }],
    define: { STYLE_SCOPE: JSON.stringify(scope) },
    ...{ bundle: true, minify: true, format: "esm", target: "es2022", outdir: OUT, write: false },
  });
  const finished = async ({ path, text }) => ({ path, text: path.endsWith(".css") ? await scoped(text, scope) : text });
  return Promise.all(outputFiles.map(finished));
}

const bundles = async (names) => (await Promise.all(names.map(bundle))).flat();
const widgets = folders.filter((name) => existsSync(`${name}/index.ts`));
if (words.includes("--tests")) {
  const tests = folders.flatMap((folder) =>
    readdirSync(folder)
      .filter((name) => name.endsWith(".test.ts"))
      .map((name) => ({ in: `${folder}/${name}`, out: `${folder}-${basename(name, ".ts")}` })),
  );
  rmSync(".build", { recursive: true, force: true });
  const outExtension = { ".js": ".mjs" };
  await build({ entryPoints: tests, bundle: true, format: "esm", platform: "node", outdir: ".build", outExtension });
} else if (words.includes("--check")) {
  const files = await bundles(widgets);
  const problems = [
    ...files
      .filter((file) => !existsSync(file.path) || readFileSync(file.path, "utf8") !== file.text)
      .map((file) => `${basename(file.path)} differs from a fresh build: run make bundles`),
    ...files
      .filter((file) => Buffer.byteLength(file.text) > MAX_BYTES)
      .map((file) => `${basename(file.path)} is over ${MAX_BYTES} bytes`),
    ...readdirSync(OUT)
      .filter((name) => !files.some((file) => basename(file.path) === name))
      .map((name) => `${name} has no source`),
  ];
  for (const problem of problems) console.error(problem);
  process.exitCode = problems.length ? 1 : 0;
} else {
  for (const file of await bundles(words.length ? words : widgets)) writeFileSync(file.path, file.text);
}
