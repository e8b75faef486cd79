// Stepping. Python has written each step as a <template>; this shows one of them at a time.

const steps = [...document.querySelectorAll("template")];
const [panel, previous, next, play, slider, contents, guess] = [
  "panel", "previous", "next", "play", "slider", "contents", "guess",
].map((id) => document.getElementById(id));
const chart = document.querySelector("aside");
const bars = [...chart.querySelectorAll("a")];
const BARS_AROUND = 100; // thousands of bars would slow down every step
const PLAY_MS = 2500;
let current = 0;
let views = [];
let timer = null;

/** For each id that `idsOf` gives, the first step that gives it. */
function firstSteps(idsOf) {
  const first = new Map();
  steps.forEach(({ dataset }, i) => idsOf(dataset).forEach((id) => first.has(id) || first.set(id, i)));
  return first;
}
const stepOf = firstSteps((step) => [step.link]);
const reached = firstSteps((step) => [
  `${step.phase} ${step.card}`, `${step.phase} ${step.card} ${step.from}`, `complete ${step.completes}`,
]);

function lightUp() {
  const step = steps[current].dataset;
  const shown = current - panel.classList.contains("guessing");
  for (const card of cards) {
    card.classList.toggle("later", reached.get(`forward ${card.id}`) > shown);
    card.classList.toggle("now", card.id === step.card);
    card.classList.toggle("receives", card.id === step.target);
    const gradient = card.querySelector("[id^=a_gradient]");
    gradient?.classList.add("gradient");
    gradient?.classList.toggle("later", (reached.get(`complete ${card.id}`) ?? steps.length - 1) > shown);
  }
  for (const { classList } of svg.querySelectorAll(".edge")) {
    // An arrow belongs to the card whose op it enters, and names the card that is read.
    const pass = classList.contains("forward") ? "forward" : "backward";
    const [card, from] = [classList[1], classList[2].replace("from-", "")];
    const drawnAt = reached.get(`${pass} ${card} ${from}`) ?? reached.get(`${pass} ${card}`);
    classList.toggle("later", drawnAt > current);
    classList.toggle("now", classList.contains(step.phase) && card === step.card && (step.from ?? from) === from);
  }
  const latest = bars.findLastIndex((bar) => stepOf.get(bar.dataset.link) <= current);
  bars.forEach((bar, i) => {
    const completeAt = stepOf.get(bar.dataset.link);
    bar.classList.toggle("later", completeAt > shown);
    bar.classList.toggle("now", completeAt === current);
    bar.hidden = Math.abs(i - latest) > BARS_AROUND;
  });
  chart.scrollTop = (bars[latest]?.offsetTop ?? 0) - 0.6 * chart.clientHeight;
}

/** Arrays that line up entry by entry follow the pick, and so does the line of arithmetic. */
function onPick(source) {
  const { group } = source.figure.dataset;
  for (const view of views) {
    if (group && view.figure.dataset.group === group) view.picked = source.picked;
  }
  panel.querySelectorAll(".worked").forEach(showArithmetic);
  for (const view of views) view.show();
}

/** Python has worked out the first entries of a result. Of any other, this reads off the numbers. */
function showArithmetic(line) {
  const [incoming, local, result, total, yours, right] = ["incoming", "local", "result", "total", "yours", "right"]
    .map((role) => views.find((view) => view.figure.classList.contains(role)));
  const entries = JSON.parse(line.dataset.entries);
  const worked = entries["*"] ?? entries[result?.subscript()];
  if (incoming && !entries["*"] && !line.dataset.pattern) incoming.read = new Set(worked?.reads);
  if (worked) {
    line.textContent = worked.text[digitsChoice.value];
    if (worked.remark) element("span", line, { className: "about", textContent: ` (${worked.remark})` });
  } else if (line.dataset.pattern === "local") {
    line.textContent = ""; // its entry is outlined in its table
  } else if (line.dataset.pattern === "total") {
    line.textContent = total.reading();
  } else if (line.dataset.pattern === "compared") {
    const [given, expected] = [yours, right].map((view) => format(view.values[view.picked]));
    line.textContent = `At ${yours.subscript()} yours is ${given}, and should be ${expected}`;
  } else if (line.dataset.pattern === "product") {
    // With one more digit, the rounded factors give the rounded product.
    const factors = [incoming, local].map((view) => format(view.values[view.picked], Number(digitsChoice.value) + 1));
    line.textContent = result.reading().replace(/= \S+$/, (end) => `= ${factors.join(" * ")} ${end}`);
  } else {
    const { group } = result.figure.dataset;
    const linked = views.filter((view) => view === result || (group && view.figure.dataset.group === group));
    line.textContent = linked.map((view) => view.reading()).join(",  ");
  }
}

function layOut() {
  panel.classList.remove("crowded");
  for (const row of panel.querySelectorAll(".row")) {
    fitRow(row, views.filter((view) => row.contains(view.figure)));
  }
  for (const view of views) if (view.figure.dataset.pick) onPick(view);
  if (views.length) onPick(views[0]);
  // Where long formulas or many figures would push the result off the screen, it goes first.
  const result = panel.querySelector(".yours, .result");
  const isPhone = getComputedStyle(document.querySelector("nav")).position === "sticky";
  const bottom = isPhone ? document.querySelector("nav").getBoundingClientRect().top : innerHeight;
  const overflow = (result?.getBoundingClientRect().bottom ?? 0) + panel.scrollTop + scrollY - bottom;
  panel.classList.toggle("crowded", overflow > 0);
  const { target, card, completes } = steps[current].dataset;
  lookAt(completes ? [target, card] : [card ?? steps[1]?.dataset.card, target]);
}

function go(index, hideResult = false) {
  current = Math.max(0, Math.min(index, steps.length - 1));
  const step = steps[current];
  const hadFocus = panel.contains(document.activeElement);
  panel.replaceChildren(step.content.cloneNode(true));
  panel.scrollTop = 0;
  if (hadFocus) panel.focus({ preventScroll: true });
  panel.classList.toggle("guessing", hideResult && panel.querySelector(".result") !== null);
  const position = element("small", panel, { id: "position", textContent: `Step ${current + 1} of ${steps.length}` });
  panel.querySelector("h1").after(position);
  views = [...panel.querySelectorAll("figure[data-array]")].map((figure) => new ArrayView(figure, onPick));
  const compared = views.filter((view) => view.figure.dataset.group === "compared");
  const peak = Math.max(...compared.map((view) => view.peak));
  for (const view of compared) view.peak = peak; // one scale of colours, so that a factor shows
  document.body.dataset.phase = step.dataset.phase;
  // A disabled button would lose the focus.
  previous.ariaDisabled = String(current === 0);
  next.ariaDisabled = String(current === steps.length - 1);
  slider.value = contents.selectedIndex = current;
  slider.ariaValueText = step.dataset.title;
  if (current === steps.length - 1 && !hideResult) setPlaying(false);
  lightUp();
  layOut();
  window.scrollTo(0, 0);
  remember();
}

function advance() {
  if (panel.classList.contains("guessing")) go(current);
  else if (current < steps.length - 1) go(current + 1, guess.checked);
}

function setPlaying(on) {
  clearInterval(timer);
  timer = on ? setInterval(advance, PLAY_MS) : null;
  play.textContent = on ? "Pause" : "Play";
  if (on && current === steps.length - 1) go(0);
  else if (on) advance();
}

function remember() {
  const state = new URLSearchParams({ step: steps[current].dataset.link });
  if (!digitsChoice.selectedOptions[0].defaultSelected) state.set("digits", digitsChoice.value);
  try {
    history.replaceState(null, "", `#${state}`);
  } catch { /* a frame in a notebook has no address of its own */ }
}

function followAddress() {
  const state = new URLSearchParams(location.hash.slice(1));
  const offered = [...digitsChoice.options].find((option) => option.value === state.get("digits"));
  if (offered) offered.selected = true;
  go(stepOf.get(state.get("step")) ?? stepOf.get(document.body.dataset.opensAt) ?? 0);
}

/** The card's next step in this pass, if it has one there, and else its first in the other. */
function goToCard(id) {
  const mine = steps.filter(({ dataset }) => (dataset.target ?? dataset.card) === id || dataset.from === id);
  const inPass = mine.filter(({ dataset }) => dataset.phase === steps[current].dataset.phase);
  const step = inPass[inPass.indexOf(steps[current]) + 1] ?? inPass[0] ?? mine[0] ?? steps[0];
  go(steps.indexOf(step));
}

const KEYS = {
  ArrowRight: advance,
  PageDown: advance,
  ArrowLeft: () => go(current - 1),
  PageUp: () => go(current - 1),
  Home: () => go(0),
  End: () => go(Infinity),
  Escape: () => panel.focus({ preventScroll: true }),
  b: () => go(steps.findIndex(({ dataset }) => dataset.phase === "backward")),
  g: () => guess.click(),
  p: () => setPlaying(!timer),
  w: toggleWholeGraph,
  "+": () => zoomBy(1.25),
  "=": () => zoomBy(1.25),
  "-": () => zoomBy(0.8),
  "?": () => document.getElementById("help").togglePopover(),
};

document.onkeydown = (event) => {
  const action = KEYS[event.key] ?? KEYS[event.key.toLowerCase()];
  if (!action || event.altKey || event.ctrlKey || event.metaKey) return;
  const scrollsFormula = event.target.matches(".formula") && event.key.startsWith("Arrow");
  if (scrollsFormula || (event.target.closest("select") && event.key.length === 1)) return;
  if (event.key !== "Escape") event.preventDefault();
  action();
};
document.onclick = (event) => {
  const link = event.target.closest("a[data-link]");
  if (!link) return;
  event.preventDefault();
  go(stepOf.get(link.dataset.link));
};

for (const [phase, label] of [["forward", "Forward pass"], ["backward", "Backward pass"]]) {
  const group = element("optgroup", contents, { label });
  for (const { dataset } of steps) {
    if (dataset.phase === phase) element("option", group, { textContent: dataset.title });
  }
  if (!group.children.length) group.remove();
}
previous.onclick = () => go(current - 1);
next.onclick = advance;
play.onclick = () => setPlaying(!timer);
slider.max = steps.length - 1;
slider.oninput = () => go(Number(slider.value));
contents.onchange = () => go(contents.selectedIndex);
digitsChoice.onchange = () => {
  layOut();
  remember();
};
// Arrays of a few numbers need less room, which the picture gets.
document.body.classList.toggle("few", ARRAYS.every(({ shape }) => shape.length < 3 && shape.every((n) => n <= 3)));
onCardClick(goToCard);
window.onresize = layOut;
window.onhashchange = followAddress;
followAddress();
