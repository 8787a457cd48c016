"use strict";
// Reads the form, runs the steps that Python recorded, and shows the answers. It knows no model.
const { steps, fields, answers, remarks } = JSON.parse(byId("program").textContent);
const form = document.forms[0];

function byId(id) {
  return document.getElementById(id);
}

// Halves go to the even neighbour, as in NumPy.
function rint(x) {
  return Math.abs(x % 1) === 0.5 ? 2 * Math.round(x / 2) : Math.round(x);
}

// The normal CDF, by the series x + x^3/3 + x^5/15 + ..., whose terms all have one sign.
function ndtr(x) {
  if (Math.abs(x) > 8) return x > 0 ? 1 : 0;
  let sum = x;
  for (let term = x, k = 3; Math.abs(term) > 1e-17 * Math.abs(sum); k += 2) {
    term *= (x * x) / k;
    sum += term;
  }
  return 0.5 + (sum * Math.exp((-x * x) / 2)) / Math.sqrt(2 * Math.PI);
}

const ELEMENTWISE = {
  add: (x, y) => x + y,
  subtract: (x, y) => x - y,
  multiply: (x, y) => x * y,
  divide: (x, y) => x / y,
  power: (x, y) => x ** y,
  negative: (x) => -x,
  absolute: Math.abs,
  rint,
  log: Math.log,
  log2: Math.log2,
  log10: Math.log10,
  sqrt: Math.sqrt,
  square: (x) => x * x,
  exp: Math.exp,
  log1p: Math.log1p,
  expm1: Math.expm1,
  expit: (x) => 1 / (1 + Math.exp(-x)),
  ndtr,
  maximum: Math.max,
  minimum: Math.min,
  equal: (x, y) => +(x === y),
  not_equal: (x, y) => +(x !== y),
  less: (x, y) => +(x < y),
  less_equal: (x, y) => +(x <= y),
  greater: (x, y) => +(x > y),
  greater_equal: (x, y) => +(x >= y),
  bitwise_and: (x, y) => x & y,
  bitwise_or: (x, y) => x | y,
  invert: (x) => +!x,
  isnan: (x) => +Number.isNaN(x),
  where: (condition, x, y) => (condition ? x : y),
};

function run(entries) {
  const values = [];
  for (const [operation, ...given] of steps) {
    const operands = operation === "constant" ? given : given.map((place) => values[place]);
    const [first, second] = operands;
    const draws = operands.find(Array.isArray);
    const apply = ELEMENTWISE[operation];
    if (operation === "constant") values.push(first);
    else if (operation === "entry") values.push(entries.get(first));
    else if (operation === "quantile") {
      values.push(Float64Array.from(first).sort()[rint(second * (first.length - 1))]);
    } else if (draws) {
      values.push(draws.map((_, k) => apply(...operands.map((x) => (Array.isArray(x) ? x[k] : x)))));
    } else values.push(apply(...operands));
  }
  return values;
}

function plain(x) {
  return String(Number(x.toPrecision(4)));
}

function unitOf(field, id) {
  return field.units[byId(`${id}-unit`)?.selectedIndex ?? 0];
}

// A field's `value`, or the `error` that says why it has none.
function read(field, id) {
  const text = byId(id).value.trim().replace("−", "-");
  if (text === "") return field.optional ? { value: NaN } : { error: "This is needed." };
  if (field.choices.length) return { value: field.choices[Number(text)] };
  if (/^-?[1-9]\d{0,2},\d{3}$/.test(text)) {
    return { error: "The comma could mark thousands or decimals. Leave it out, or use a point." };
  }
  if (!/^-?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?$/.test(text)) return { error: "Enter a number." };
  const given = Number(text.replace(",", "."));
  const unit = unitOf(field, id);
  const value = given * unit.size;
  const inRange = value >= field.least && value <= field.most;
  if (inRange && !(given < unit.whole_under && given % 1 > 0)) return { value };
  const likely = field.other_units
    .filter((x) => x.size !== unit.size)
    .filter((x) => given * x.size >= field.usual[0] && given * x.size <= field.usual[1]);
  const ends = [field.least, field.most].map((x) => plain(x / unit.size)).join(" to ");
  const range = inRange ? "" : ` Expected ${`${ends} ${unit.name}`.trim()}.`;
  const hint = likely.length ? ` Is it in ${likely.map((x) => x.name).join(" or ")}?` : "";
  return { error: `This is implausible.${range}${hint}` };
}

function worded(answer, x) {
  if (answer.words.length) return answer.words[x];
  if (!answer.percent) return x.toFixed(answer.decimals);
  if (x < 0.001) return "under 0.1%";
  return x > 0.999 ? "over 99.9%" : `${(100 * x).toFixed(1)}%`;
}

function say(text) {
  const box = byId("remarks").appendChild(document.createElement("p"));
  box.className = "box failed";
  box.textContent = text;
}

// An answer must never stand beside entries that it was not worked out from.
function clearAnswers() {
  byId("answers").hidden = true;
  byId("remarks").replaceChildren();
}

function mark(id, error) {
  byId(`${id}-error`).textContent = error;
  byId(id).setAttribute("aria-invalid", Boolean(error));
}

function show(values) {
  const found = remarks.filter((remark) => values[remark.when]);
  const refusals = found.filter((remark) => remark.refuses);
  for (const remark of refusals.length ? refusals : found) {
    const field = fields.find((each) => each.name === remark.field);
    const group = field?.group ? `${field.group}: ` : "";
    say(field ? `${group}${field.label} ${remark.text}` : remark.text);
  }
  if (refusals.length) return;
  if (answers.some((answer) => Number.isNaN(values[answer.value]))) {
    say("The model gives no result for these entries.");
    return;
  }
  document.querySelectorAll("output").forEach((output, k) => {
    const answer = answers[k];
    const numbers = [answer.value, ...answer.interval].map((place) => values[place]);
    const [value, ...ends] = numbers.map((x) => worded(answer, x));
    output.value = `${value} ${answer.unit}`.trim();
    output.dataset.numbers = JSON.stringify(numbers);
    output.nextSibling.textContent = ends.length ? `95% interval: ${ends.join(" to ")}` : "";
  });
  byId("answers").hidden = false;
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  clearAnswers();
  const entries = new Map();
  fields.forEach((field, k) => {
    const { value, error = "" } = read(field, `field-${k}`);
    mark(`field-${k}`, error);
    entries.set(field.name, value);
  });
  const wrong = form.querySelector('[aria-invalid="true"]');
  if (wrong) {
    say("There is no result until the marked entries are corrected.");
    wrong.closest("details")?.setAttribute("open", "");
    wrong.focus();
    return;
  }
  show(run(entries));
  byId("result").scrollIntoView({ block: "nearest" });
});
form.addEventListener("input", clearAnswers);
form.addEventListener("reset", () => {
  clearAnswers();
  fields.forEach((_, k) => mark(`field-${k}`, ""));
});
byId("no-script").hidden = true;
