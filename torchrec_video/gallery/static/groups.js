// Groups of a factor's values: their rates, their clips, and the one that is picked.

// An interval that is wider than this many times its rate comes of about a dozen events or fewer.
const WIDEST_SURE_INTERVAL = 1.25;

// The address has it as JSON: a recorder, and a group for each of one or two factors. It is no
// text for the filter, which ignores case and cannot quote every value.
function pickedGroups() {
  try {
    const { recorder, groups } = JSON.parse(address.get("groups"));
    return groups.every(({ name, label }) => typeof name === "string" && typeof label === "string") ? { recorder, groups } : null;
  } catch {
    return null;
  }
}

function isInGroups(clip, { recorder, groups }) {
  return clip.recorder === recorder && clip.factors.size > 0 && groups.every((group) => isInGroup(clip.factors.get(group.name), group));
}

function isInGroup(value, group) {
  if (!("value" in group)) {
    const number = asNumber(value);
    return number !== null && number >= (group.from ?? -Infinity) && number < (group.below ?? Infinity);
  }
  if (value == null || group.value === null) return value == null && group.value === null;
  return typeof group.value === "string" ? value === group.value : Number(value) === Number(group.value);
}

const groupsText = (groups) => groups.map(({ name, label }) => `${name} is ${label}`).join(" and ");

// One recorder's rates of one cause. Each has its groups, events, steps, rate and interval.
class CauseRates {
  constructor(recorder, cause) {
    const { part, groups, events } = recorder.counts.factors;
    const own = Object.hasOwn(events, cause) ? events[cause] : null;
    Object.assign(this, { recorder, part, hasEvents: Boolean(own) });
    const first = own?.factors[0]?.rates ?? [];
    this.overall = addedUp(first.map(([events]) => events)) / addedUp(first.map(([, steps]) => steps)) || 0;
    const groupsOf = (name) => groups[name].map((group) => ({ name, ...group }));
    this.factors = (own?.factors ?? []).map(({ name, sentence, rates }) =>
      ({ name, sentence, rates: groupsOf(name).map((group, index) => this.rateOf([group], rates[index])) }));
    this.pairs = (own?.pairs ?? []).map(({ rows, columns, cells }) => {
      const across = groupsOf(columns);
      const rowOf = (group, row) => across.map((other, column) => this.rateOf([group, other], cells[row * across.length + column]));
      return { names: [rows, columns], rows: groupsOf(rows).map(rowOf) };
    });
  }

  // No event in many steps is a sure thing too, so an interval may also be narrow beside the overall rate.
  rateOf(groups, [events, steps, low, high]) {
    const rate = steps ? events / steps : 0;
    const isSure = steps > 0 && high - low <= WIDEST_SURE_INTERVAL * Math.max(rate, this.overall / 2);
    return { recorder: this.recorder.counts.recorder, groups, events, steps, rate, low, high, isSure };
  }

  find(text) {
    const all = [...this.factors.flatMap(({ rates }) => rates), ...this.pairs.flatMap(({ rows }) => rows.flat())];
    return all.find((rate) => groupsAddress(rate) === text);
  }
}

const groupsAddress = ({ recorder, groups }) => JSON.stringify({ recorder, groups });

function rateNumber(rate, perSteps, digits = 2) {
  const number = rate * perSteps;
  return valueText(number < 10 ? Number(number.toPrecision(digits)) : Math.round(number));
}

function rateText({ events, steps, rate, low, high }, perSteps) {
  const [own, from, to] = [rate, low, high].map((value) => rateNumber(value, perSteps));
  return `${own} per ${counted(perSteps, "env step")} (95% interval ${from} to ${to}), from ${counted(events, "event")} in ${counted(steps, "step")}`;
}
