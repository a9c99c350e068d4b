// What the page holds, and how one image is decoded for drawing.

const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const { images, levels, preview } = data;
const imageAt = new Map(images.map((image) => [image.row, image]));

const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const fileName = (key) => key.split("/").at(-1);

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Scrolls the list alone. `scrollIntoView` would move the page too.
function reveal(list, item) {
  const [box, own] = [list, item].map((part) => part.getBoundingClientRect());
  const overhang = (start, end) => Math.min(0, own[start] - box[start] - 24) || Math.max(0, own[end] - box[end] + 24);
  list.scrollBy(overhang("left", "right"), overhang("top", "bottom"));
}

// A Response with the bytes of a zlib stream in base64.
function inflate(text) {
  const bytes = Uint8Array.from(atob(text), (char) => char.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate")));
}

// Each label takes one byte, or two in little-endian order.
async function decodeMap({ width, height, packed }) {
  const buffer = await inflate(packed).arrayBuffer();
  const Labels = buffer.byteLength === width * height ? Uint8Array : Uint16Array;
  return { width, height, labels: new Labels(buffer) };
}

async function decodePicture(src) {
  if (!src) return null;
  const picture = element("img", { src });
  await picture.decode();
  return picture;
}

// A map with the area of each label, and the pictures that are drawn with it.
async function loadScene(packedMap, sources) {
  const scene = { map: await decodeMap(packedMap) };
  for (const [name, src] of Object.entries(sources)) scene[name] = await decodePicture(src);
  scene.areas = Array(scene.map.labels.reduce((a, b) => Math.max(a, b)) + 1).fill(0);
  for (const label of scene.map.labels) scene.areas[label]++;
  return scene;
}
