"use strict";
const PAGE = 48;
const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const defects = data.defects.id.map((_, row) => {
  const defect = { row };
  for (const name in data.defects) defect[name] = data.defects[name][row];
  return defect;
});
const collator = new Intl.Collator("en", { numeric: true });
const ORDERS = {
  score: (a, b) => b.score - a.score,
  size: (a, b) => b.size - a.size,
  class: (a, b) => collator.compare(a.class, b.class),
  die: (a, b) => !a.die - !b.die || collator.compare(a.die, b.die),
};
// By position, since ids change when a wafer is judged again.
const keyOf = (defect) => `${defect.x_px},${defect.y_px}` + (data.hasFrames ? `,${defect.image}` : "");
const marks = new Set(stored((storage) => JSON.parse(storage.getItem(data.key))));
let listed = [], current = 0, die = null;

function stored(use) {
  try { return use(localStorage); } catch { return null; }  // browsers may deny storage to a local file
}

// A short address, since many cards share a sheet.
const addresses = [];
function sheetAddress(index) {
  const bytes = () => Uint8Array.from(atob(data.sheets[index].split(",")[1]), (letter) => letter.charCodeAt(0));
  return addresses[index] ??= URL.createObjectURL(new Blob([bytes()], { type: "image/jpeg" }));
}

function isListed(defect) {
  const show = $("show").value;
  if (die && !defect.dies.split(" ").includes(die.dataset.die)) return false;
  return !show || (show === "marked" ? marks.has(keyOf(defect)) : defect.class === show || defect[show] > 0);
}

function refresh() {
  listed = defects.filter(isListed).sort(ORDERS[$("sort").value]);
  $("all-dies").hidden = !die;
  $("all-dies").textContent = die ? `Die ${die.dataset.die} ✕` : "";
  const paths = { halo: "" };
  for (const { class: kind, place } of listed) {
    const dot = `M${place[0]} ${place[1]}h0`;
    paths.halo += dot;
    paths[kind] = (paths[kind] || "") + dot;
  }
  $("dots").replaceChildren(...Object.entries(paths).map(([kind, d]) => {
    const path = document.createElementNS($("map").namespaceURI, "path");
    path.setAttribute("class", kind);
    path.setAttribute("d", d);
    return path;
  }));
  showPage(0);
  select(0, false);
}

function showPage(first) {
  const some = listed.slice(first, first + PAGE);
  $("gallery").dataset.first = first;
  $("gallery").replaceChildren(...some.map((defect, index) => card(defect, first + index)));
  $("shown").textContent = some.length ? `${first + 1} to ${first + some.length} of ${listed.length}` : "none to show";
  $("page").textContent = `Page ${first / PAGE + 1} of ${Math.max(1, Math.ceil(listed.length / PAGE))}`;
  $("previous").disabled = first === 0;
  $("next").disabled = first + PAGE >= listed.length;
}

function card(defect, index) {
  const article = $("card").content.firstElementChild.cloneNode(true);
  const part = (name) => article.querySelector("." + name);
  part("id").textContent = "#" + defect.id;
  part("kind").textContent = defect.class;
  part("dot").classList.add(defect.class);
  for (const [shown, text, tone] of [[defect.killer, "killer", "fail"], [defect.repeats, `in ${defect.repeats} dies`, "warn"]]) {
    if (shown) part("tags").append(Object.assign(document.createElement("b"), { textContent: text, className: tone }));
  }
  if (defect.row < data.pictured) {
    Object.assign(part("strip").style, {
      backgroundImage: `url(${sheetAddress(Math.floor(defect.row / data.sheetRows))})`,
      backgroundSize: `100% ${100 * data.sheetRows}%`,
      backgroundPositionY: `${100 * (defect.row % data.sheetRows) / (data.sheetRows - 1)}%`,
    });
    part("ruler").style.width = `${25 * defect.bar}%`;
    part("ruler").textContent = defect.barLabel;
  } else {
    part("strip").textContent = `Only the worst ${data.pictured} are pictured.`;
  }
  part("facts").textContent = `score ${defect.score.toFixed(1)} · ${defect.sizeLabel} · ${defect.die ? "die " + defect.die : "on no die"}`;
  const where = "x_um" in defect ? `${defect.x_um}, ${defect.y_um} µm` : `${defect.x_px}, ${defect.y_px} px`;
  part("place").textContent = where + (defect.layers && " · on " + defect.layers) + (data.hasFrames ? " · in " + defect.image : "");
  article.classList.toggle("marked", marks.has(keyOf(defect)));
  article.onclick = (event) => {
    select(index, false);
    if (event.target.tagName === "BUTTON") toggleMark();
  };
  return article;
}

function select(index, reveal = true) {
  $("cursor").setAttribute("visibility", listed.length ? "visible" : "hidden");
  if (!listed.length) return;
  current = Math.max(0, Math.min(index, listed.length - 1));
  const first = current - current % PAGE;
  if (first !== +$("gallery").dataset.first) showPage(first);
  document.querySelector("article.current")?.classList.remove("current");
  const article = $("gallery").children[current - first];
  article.classList.add("current");
  $("cursor").setAttribute("transform", `translate(${listed[current].place})`);
  if (reveal) article.scrollIntoView({ block: "nearest" });
}

function toggleMark() {
  if (!listed.length) return;
  const key = keyOf(listed[current]);
  if (!marks.delete(key)) marks.add(key);
  document.querySelector("article.current").classList.toggle("marked", marks.has(key));
  stored((storage) => storage.setItem(data.key, JSON.stringify([...marks])));
  countMarks();
}

function countMarks() {
  $("download").textContent = `Download marks (${defects.filter((defect) => marks.has(keyOf(defect))).length})`;
}

function chooseDie(rectangle) {
  die?.classList.remove("chosen");
  die = rectangle === die ? null : rectangle;
  die?.classList.add("chosen");
  refresh();
}

$("map").onclick = (event) => {
  const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform($("map").getScreenCTM().inverse());
  const radius = 0.7 * parseFloat($("dots").style.getPropertyValue("--dot"));
  const hit = listed.findIndex(({ place }) => Math.hypot(place[0] - x, place[1] - y) <= radius);
  if (hit >= 0) select(hit);
  else chooseDie(event.target.dataset.die ? event.target : null);
};

const quoteCell = (cell) => /[",\n]/.test(cell) ? `"${cell.replaceAll('"', '""')}"` : cell;

$("download").onclick = () => {
  const columns = ["id", "x_px", "y_px", "x_um", "y_um", "class", ...(data.hasFrames ? ["image"] : [])];
  const rows = defects.filter((defect) => marks.has(keyOf(defect))).map((defect) => [...columns.map((name) => defect[name] ?? ""), "false-alarm"]);
  const table = new Blob([[...columns, "mark"], ...rows].map((row) => row.map(quoteCell).join(",") + "\n"), { type: "text/csv" });
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(table), download: `${data.wafer}-marks.csv` }).click();
};

document.onkeydown = (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.tagName === "SELECT") return;
  const step = { ArrowRight: 1, j: 1, ArrowLeft: -1, k: -1 }[event.key];
  if (step) select(current + step);
  else if (event.key.toLowerCase() === "f") toggleMark();
  else if (event.key === "Escape") { $("show").value = ""; chooseDie(null); }
  else return;
  event.preventDefault();
};

$("sort").onchange = $("show").onchange = (event) => { event.target.blur(); refresh(); };
$("all-dies").onclick = () => chooseDie(null);
$("previous").onclick = () => select(+$("gallery").dataset.first - PAGE);
$("next").onclick = () => select(+$("gallery").dataset.first + PAGE);
refresh();
countMarks();
