// What the page says of images that it lacks, and the command that makes a page with them.

// How each shell quotes an argument. Windows has two, and no one spelling suits both.
const posixShells = { "": (text) => `'${text.replaceAll("'", "'\\''")}'` };
const windowsShells = {
  // It takes curly quotes for straight ones.
  PowerShell: (text) => `'${text.replace(/['‘’‚‛]/g, "$&$&")}'`,
  // It expands %NAME% even in quotes. Backslashes before a quote are doubled, or they would escape it.
  "Command Prompt": (text) => text.split("%").map((part) => `"${part.replace(/\\+$/, "$&$&")}"`).join("^%"),
};
const isPlain = (text) => /^(--[a-z-]+|[\w/][\w./:-]*)$/.test(text);

// Pairs of a shell's name and the command in its spelling.
function commands(wanted) {
  const [[option, value]] = Object.entries(wanted);
  if (!data.command) return [["Python", `render_page(cache, dataset=dataset, ${data.columns}${option}=${JSON.stringify(value)})`]];
  // PowerShell 5 cannot pass a double quote on. No file name on Windows has one, and between words it is a space.
  const parts = [...data.command, `--${option}`, data.windows ? `${value}`.replaceAll('"', " ") : `${value}`];
  return Object.entries(data.windows ? windowsShells : posixShells).map(([shell, quote]) => [
    shell,
    parts.map((part) => (isPlain(part) ? part : quote(part))).join(" "),
  ]);
}

// A heading, where there is no picture to show, and a sentence.
function describe({ wanted, rows, exists }) {
  const asked = "key" in wanted ? `“${wanted.key}”` : `row ${wanted.index}`;
  if (!exists && "key" in wanted) return ["No such image", `No name or class in the cache matches ${asked}.`];
  if (!exists) return ["No such image", `The cache has rows 0 to ${data.rows - 1}.`];
  const onPage = rows.filter((row) => imageAt.has(row)).length;
  const run = `For a page of ${asked}, run:`;
  if (!knowsEveryName && "key" in wanted) return ["Not on this page", `Only this page was searched. ${run}`];
  const holds = `Best matches: ${rows.length} in the cache, ${onPage} on this page.`;
  return ["Not on this page", `${holds} ${run}`];
}

function showOffer() {
  const asked = found ?? findRow(state.row);
  const isSubset = images.length < data.rows;
  $("offer").hidden = Boolean(currentImage()) && !(isSubset && "key" in asked.wanted);
  if ($("offer").hidden) return;
  [$("verdict").textContent, $("reason").textContent] = describe(asked);
  $("verdict").hidden = Boolean(currentImage());
  const offered = asked.exists ? commands(asked.wanted) : [];
  $("commands").replaceChildren(...offered.flatMap(([shell, command]) => [shell, element("code", {}, command)]));
}

listeners.push(showOffer);
