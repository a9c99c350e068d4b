// Each way to draw a scene on a canvas. A map is { width, height, labels }.

const isSmall = ({ width, height }) => Math.max(width, height) <= data.sharpUpTo;
const blankContext = (width, height) => element("canvas", { width, height }).getContext("2d");

function cover(context, picture, smooth) {
  context.imageSmoothingEnabled = smooth;
  context.imageSmoothingQuality = "high";
  context.drawImage(picture, 0, 0, context.canvas.width, context.canvas.height);
}

// Fill each label with `colours[label]`, which is [red, green, blue, alpha].
function fill(context, map, colours) {
  const flat = blankContext(map.width, map.height);
  const pixels = flat.createImageData(map.width, map.height);
  map.labels.forEach((label, at) => pixels.data.set(colours[label], 4 * at));
  flat.putImageData(pixels, 0, 0);
  cover(context, flat.canvas, !isSmall(map));
}

// The borders between labels, through the middle of each pixel edge. Large maps get cut corners.
function borderPath(map) {
  const { width, height, labels } = map;
  const path = new Path2D();
  const at = (x, y) => labels[clamp(y, 0, height - 1) * width + clamp(x, 0, width - 1)];
  for (let y = 0; y <= height; y++) {
    for (let x = 0; x <= width; x++) {
      const a = at(x - 1, y - 1), b = at(x, y - 1), c = at(x - 1, y), d = at(x, y);
      if (a === b && c === d && a === c) continue;
      const ends = [a !== b && [x, y - 0.5], c !== d && [x, y + 0.5], a !== c && [x - 0.5, y], b !== d && [x + 0.5, y]].filter(Boolean);
      const centre = ends.length === 2 && !isSmall(map) ? ends.pop() : [x, y];
      for (const end of ends) {
        path.moveTo(...centre);
        path.lineTo(...end);
      }
    }
  }
  return path;
}

// A light line on a dark one, so that it shows on any colour.
function outline(context, map, { weight = 1, colour = "#fff", alpha = 1 } = {}) {
  const { width, height } = context.canvas;
  const path = new Path2D();
  path.addPath(borderPath(map), new DOMMatrix().scale(width / map.width, height / map.height));
  const line = weight * devicePixelRatio * clamp(Math.max(width, height) / devicePixelRatio / 340, 0.3, 1.4);
  context.save();
  Object.assign(context, { globalAlpha: alpha, lineCap: "round" });
  for (const [strokeStyle, lineWidth] of [["#00000090", line + 2 * line / weight], [colour, line]]) {
    Object.assign(context, { strokeStyle, lineWidth }).stroke(path);
  }
  context.restore();
}

const relabel = (map, change) => ({ ...map, labels: map.labels.map(change) });
const maskColours = (areas, isOn, alpha) => areas.map((_, label) => [0, 0, 0, isOn(label) ? alpha : 0]);

// The same colours as `label_colours` in draw.py.
const labelColours = (areas) =>
  areas.map((_, label) => [...[0.618, 0.415, 0.732].map((turn) => 70 + 150 * ((label * turn) % 1)), 255]);

function meanColours({ map, areas, photo }) {
  const flat = blankContext(map.width, map.height);
  cover(flat, photo, false);
  const pixels = flat.getImageData(0, 0, map.width, map.height).data;
  const means = areas.map(() => [0, 0, 0, 255]);
  map.labels.forEach((label, at) => {
    for (let channel = 0; channel < 3; channel++) means[label][channel] += pixels[4 * at + channel] / areas[label];
  });
  return means;
}

function topCellMap({ heat, cells }) {
  const labels = Uint32Array.from({ length: heat.width * heat.height }, (_, cell) => cells.indexOf(cell) + 1);
  return { width: heat.width, height: heat.height, labels };
}

// The pasted superpixels where they land, and 0 where the partner shows.
function pastedMap({ map, mix }) {
  const { width, height, labels } = map;
  const [[down, right], chosen] = [mix.offset, new Set(mix.labels)];
  return relabel(map, (_, at) => {
    const [x, y] = [(at % width) - right, Math.floor(at / width) - down];
    const label = x >= 0 && x < width && y >= 0 && y < height ? labels[y * width + x] : 0;
    return chosen.has(label) ? label : 0;
  });
}

function paintMix(context, scene) {
  const { areas, photo, partner, mix } = scene;
  const pasted = pastedMap(scene);
  const moved = blankContext(pasted.width, pasted.height);
  moved.drawImage(photo, mix.offset[1], mix.offset[0]);
  fill(context, pasted, maskColours(areas, (label) => label > 0, 255));
  context.globalCompositeOperation = "source-in";
  cover(context, moved.canvas, !isSmall(photo));
  context.globalCompositeOperation = "destination-over";
  cover(context, partner, !isSmall(photo));
  context.globalCompositeOperation = "source-over";
  outline(context, relabel(pasted, (label) => label > 0));
}

const painters = {
  borders(context, scene) {
    if (scene.photo) cover(context, scene.photo, !isSmall(scene.photo));
    else painters.labels(context, scene);
    outline(context, scene.map);
  },
  means(context, scene) {
    fill(context, scene.map, meanColours(scene));
  },
  labels(context, { map, areas }) {
    fill(context, map, labelColours(areas));
  },
  attention(context, scene) {
    cover(context, scene.photo, !isSmall(scene.photo));
    context.globalAlpha = 0.6;
    cover(context, scene.heat, false);
    context.globalAlpha = 1;
    outline(context, scene.map, { alpha: 0.25 });
    outline(context, topCellMap(scene), { weight: 2 });
  },
  chosen(context, scene) {
    const chosen = pastedMap(scene);
    cover(context, scene.photo, !isSmall(scene.photo));
    fill(context, chosen, maskColours(scene.areas, (label) => label === 0, 160));
    outline(context, scene.map, { alpha: 0.15 });
    outline(context, chosen, { weight: 1.5 });
  },
  mix: paintMix,
  shifted: paintMix,
  blob: paintMix,
};

function paintHighlight(context, map, areas, wanted) {
  fill(context, map, maskColours(areas, (label) => label !== wanted, 80));
  outline(context, relabel(map, (label) => label === wanted), { weight: 2.5, colour: "#ffd84a" });
}

// Clear a canvas, and give it one pixel for each of the screen's.
function fitted(canvas, ratio) {
  const width = Math.max(1, Math.round(canvas.clientWidth * devicePixelRatio));
  return Object.assign(canvas, { width, height: Math.max(1, Math.round(width / ratio)) }).getContext("2d");
}
