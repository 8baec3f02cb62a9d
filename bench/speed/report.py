"""Turns the rounds' figures into Markdown tables, with a verdict on each of the gate's."""

from statistics import median

from bench.speed.scenarios import GATES, RELAYS

_MIB = 1 << 20
_DELAYS = {"first": "first token", "between": "between tokens", "between_p99": "the same, p99", "end": "end"}


class Report:
    def __init__(self, scenarios, rounds):
        """`rounds` has a list of figures for each (scenario's name, relay)."""
        self._scenarios = scenarios
        self._rounds = rounds

    def markdown(self):
        token = self._with("token")
        streamed, whole = [s for s in token if s.stream], [s for s in token if not s.stream]
        tables = {
            "CPU for each streamed token, µs (must 2.5× nginx, aim 1×)": map(self._streamed_token, streamed),
            "CPU for each token of a whole reply, µs (must 0.5× nginx's streamed token, aim 0.25×)": (
                map(self._whole_token, whole)
            ),
            "The same runs with the requests' own CPU left in, µs for each token": (
                (s.name, self._values(s.name, "gross", 1e6), {}) for s in token
            ),
            "CPU for each request, ms (must 0.1× LiteLLM, aim 0.05×)": map(
                self._request, self._with("request")
            ),
            "Delay beyond a direct connection's, ms (must 0.1× LiteLLM, aim nginx's)": (
                self._delay(s, figure) for s in self._with("delay") for figure in _DELAYS
            ),
            "Peak resident memory, MiB (must 150, aim 100)": map(self._memory, self._with("memory")),
        }
        return "\n\n".join(filter(None, (_table(title, rows) for title, rows in tables.items())))

    def _with(self, figure):
        return [scenario for scenario in self._scenarios if figure in scenario.figures]

    def _median(self, name, relay, figure):
        return median(figures[figure] for figures in self._rounds[name, relay])

    def _values(self, name, figure, scale):
        relays = [relay for relay in RELAYS if relay != "direct" and (name, relay) in self._rounds]
        return {relay: self._median(name, relay, figure) * scale for relay in relays}

    def _streamed_token(self, scenario):
        values = self._values(scenario.name, "token", 1e6)
        return scenario.name, values, _ratios(values, values.get("nginx"), must=2.5, aim=1)

    def _whole_token(self, scenario):
        values = self._values(scenario.name, "token", 1e6)
        nginx = self._values(scenario.twin, "token", 1e6).get("nginx")
        verdicts = _ratios(values, nginx, must=0.5, aim=0.25, gates=["enforce"])
        return scenario.name, values | ({"nginx": nginx} if nginx else {}), verdicts

    def _request(self, scenario):
        values = self._values(scenario.name, "request", 1e3)
        return scenario.name, values, _ratios(values, values.get("litellm"), must=0.1, aim=0.05)

    def _delay(self, scenario, figure):
        values = {}
        if (scenario.name, "direct") in self._rounds:
            direct = self._median(scenario.name, "direct", figure) * 1e3
            values = {
                name: value - direct for name, value in self._values(scenario.name, figure, 1e3).items()
            }
        litellm = values.get("litellm")
        aim = values.get("nginx", float("-inf")) / (litellm or 1)
        # The tail has no target, and the gate's includes 25 times the usual number of trace exports.
        verdicts = {} if figure == "between_p99" else _ratios(values, litellm, must=0.1, aim=aim)
        return f"{scenario.name}, {_DELAYS[figure]}", values, verdicts

    def _memory(self, scenario):
        values = self._values(scenario.name, "memory", 1 / _MIB)
        return scenario.name, values, {g: _verdict(values[g], 150, 100) for g in GATES if g in values}


def _ratios(values, yardstick, must, aim, gates=GATES):
    ratios = {gate: values[gate] / yardstick for gate in gates if gate in values and (yardstick or 0) > 0}
    return {gate: f"{ratio:.2g}×, {_verdict(ratio, must, aim)}" for gate, ratio in ratios.items()}


def _verdict(value, must, aim):
    return "**misses must**" if value > must else "meets must" if value > aim else "meets aim"


def _table(title, rows):
    rows = [row for row in rows if row[1]]
    relays = [relay for relay in RELAYS if any(relay in values for _, values, _ in rows)]
    lines = [["scenario", *relays], ["---"] * (len(relays) + 1)]
    lines += [[name, *(_cell(values.get(r), notes.get(r)) for r in relays)] for name, values, notes in rows]
    return rows and f"### {title}\n\n" + "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(value, verdict):
    if value is None:
        return ""
    number = f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.3g}"
    return f"{number} ({verdict})" if verdict else number
