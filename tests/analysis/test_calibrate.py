import pytest

from gate import config
from gate.detector import Thresholds, scan
from tests.analysis.made import HEALTHY, LAP, LOOP, attempt, chat, jsonl, log_line

NOW = Thresholds().repeat_chars


def shadow_log(finished=(), capped=()):
    """Scores are multiples of the default threshold, and rise by one for each 100 tokens."""
    lines = []
    for ended, scores in (("finished", finished), ("capped", capped)):
        for score in scores:
            run = attempt(100 + int(100 * score), ended, alarm=200 if score >= 1 else None)
            lines.append(log_line(run, peak=score * NOW))
    return "".join(lines)


def calibrate(cli, content, *flags):
    [result] = cli("calibrate", "--json", *flags, files={"input": content}).rows
    return result


CASES = {
    "a clear gap around the default": ([0.1] * 100, [50] * 9, "fits", 1),
    "finished outputs are cut": ([0.1] * 90 + [2] * 10, [50] * 9, "raised", 3),
    "finished outputs come close": ([0.1] * 90 + [0.9] * 10, [], "raised", 1.35),
    "one stray output comes close": ([0.1] * 99 + [0.9], [50] * 9, "fits", 1),
    "a narrow gap": ([2] * 30, [2.4] * 9, "raised", 2.2),
    "one loop among the false alarms broke out": ([0.1] * 90 + [2] * 10 + [70], [50] * 9, "raised", 3),
    "one loop of many began just before the cap": ([2] * 30, [1.1] + [50] * 99, "raised", 3),
    "finished and capped overlap": ([0.1] * 90 + [20] * 10, [5, 10, 50], "no_gap", 1),
    "a few cuts may be chance": ([0.1] * 997 + [2] * 3, [50] * 9, "few_cuts", 1),
    "a few outputs would delay every loop": ([0.1] * 197 + [20] * 3, [50] * 9, "too_costly", 1),
    "a handful of outputs": ([2] * 19, [50], "too_little_data", 1),
    "loops pass under the default": ([0.4] * 1000, [0.8] * 3, "lowered", 0.6),
    "the same, with few finished outputs": ([0.4] * 999, [0.8] * 3, "too_little_data", 1),
    "no threshold falls by more than half": ([0] * 1000, [0.8] * 3, "lowered", 0.5),
    "long healthy outputs hit the cap": ([0.1] * 1000, [0.1] * 50, "fits", 1),
}


@pytest.mark.parametrize("name", CASES)
def test_a_threshold_moves_only_on_evidence(cli, name):
    finished, capped, decision, factor = CASES[name]
    fit = calibrate(cli, shadow_log(finished, capped))["thresholds"]["repeat_chars"]

    assert (fit["decision"], fit["after"]) == (decision, pytest.approx(factor * NOW, rel=0.01))


def test_a_log_gives_figures_beside_the_defaults(cli):
    result = calibrate(cli, shadow_log([0.1] * 90 + [2] * 10, [50] * 9))

    assert result["before"] == {"loops_caught": 9, "healthy_cut": 10, "tokens_saved": 9 * 4900}
    assert result["after"] == pytest.approx(
        {"loops_caught": 9, "healthy_cut": 0, "tokens_saved": 9 * 4700}, rel=0.01
    )
    assert result["thresholds"]["repeat_chars"]["gap"] == [2 * NOW, 50 * NOW]
    assert result["estimated"]


def test_only_shadow_lines_that_ran_to_their_end_count(cli):
    others = log_line(mode="enforce") + log_line(attempt(9, "abandoned")) + log_line(watched=False)
    result = calibrate(cli, "engine noise\n" * 100_000 + shadow_log([0], [9]) + others)

    assert (result["finished"], result["capped"], sum(result["left_out"].values())) == (1, 1, 3)


REPETITIVE = [HEALTHY + LAP * laps + HEALTHY for laps in range(50, 80)]


def test_the_output_is_a_config_that_gives_the_figures_shown(cli):
    rows = jsonl([*map(chat, REPETITIVE), *[chat(LOOP * 4, "length")] * 3])
    fitted = config.parse(cli("calibrate", files={"input": rows}).out.encode()).default.detect
    result = calibrate(cli, rows)

    assert result["before"]["healthy_cut"] == sum(bool(scan(text, "answer")) for text in REPETITIVE) > 0
    assert not any(scan(text, "answer", fitted) for text in REPETITIVE)
    saved = 3 * (4 * len(LOOP) - scan(LOOP * 4, "answer", fitted).at) / 4
    assert result["after"] == {"loops_caught": 3, "healthy_cut": 0, "tokens_saved": round(saved)}
    assert fitted.repeat_chars == NOW


def test_a_borderline_output_is_named_with_its_lap(cli):
    rows = jsonl({"text": text, "finish_reason": "stop"} for text in (HEALTHY, LOOP, REPETITIVE[0]))
    first = calibrate(cli, rows)["borderline"][0]

    assert (first["name"], sorted(first["lap"])) == ("input:2", sorted(LAP))


def test_borderline_outputs_are_the_highest_and_those_nearest_the_threshold(cli):
    result = calibrate(cli, shadow_log([0.1, 0.6, 0.9, 1.2, 5, 9], [0.2, 0.8, 2, 50]))

    assert [item["score"] / NOW for item in result["borderline"]] == pytest.approx([9, 0.9, 1.2, 0.8, 2])


def test_rows_with_no_finish_reason_keep_the_defaults_unless_told(cli):
    rows = jsonl({"text": text, "meta": {"why": "STOP"}} for text in REPETITIVE)
    out = cli("calibrate", files={"input": rows}).out

    assert "--finish-field" in out
    assert "too little data: keep the defaults" in out
    assert config.parse(out.encode()) == config.Config()
    assert calibrate(cli, rows, "--finish-field", "meta.why")["changed"]
    assert calibrate(cli, rows, "--assume-finished")["changed"]


def test_one_model_is_fitted_from_its_own_thresholds(cli, tmp_path):
    (tmp_path / "c.yaml").write_text("models: {'q*': {detect: {repeat_chars: 1000}}}")
    log = log_line(model="Qwen", peak=900) * 30 + log_line(peak=10) * 40

    assert calibrate(cli, log, "--config", "c.yaml")["finished"] == 40
    assert calibrate(cli, log, "--config", "c.yaml", "--model", "q*")["config"] == {
        "models": {"q*": {"detect": {"repeat_chars": 1350}}}
    }


def test_a_log_written_under_other_thresholds_is_pointed_out(cli):
    assert "--config" in cli("calibrate", files={"log": log_line(peak=2 * NOW)}).out


def test_input_that_is_neither_rows_nor_a_log_is_an_error(cli):
    result = cli("calibrate", files={"notes.txt": HEALTHY})

    assert (result.status, result.out) == (1, "")


@pytest.mark.parametrize("line", ['{"event":"config_loaded"}', '{"event":"stopping"}', "no output"])
def test_an_idle_pods_log_is_named_and_the_others_count(cli, line):
    result = cli("calibrate", "--json", files={"idle.log": line, "busy.log": shadow_log([0])})

    assert (result.status, result.rows[0]["finished"]) == (0, 1)
    assert result.err.startswith("idle.log:")


def test_rows_that_call_themselves_a_generation_are_no_log(cli):
    assert calibrate(cli, jsonl([{"event": "generation", "response": chat(HEALTHY)}]))["finished"] == 1


def test_a_misspelt_model_is_an_error_that_names_those_seen(cli):
    result = cli("calibrate", "--model", "Qwn", files={"log": log_line(model="Qwen")})

    assert (result.status, result.out) == (1, "")
    assert "no such model among Qwen" in result.err


@pytest.mark.parametrize(
    ("top", "glob"),
    [
        ("mode: enforce", "mode: shadow, retry: {attempts: 2}"),
        ("detect: {drift_chars: 9000}", f"detect: {{drift_chars: {Thresholds().drift_chars}}}"),
    ],
    ids=["its own", "a default that it goes back to"],
)
def test_a_models_section_keeps_the_settings_of_the_glob_that_it_hides(cli, tmp_path, top, glob):
    given = f"{top}\nmodels: {{'q*': {{{glob}}}}}"
    (tmp_path / "c.yaml").write_text(given)
    out = cli("calibrate", "--config", "c.yaml", "--model", "Qwen", files={"log": log_line(model="Qwen")}).out

    merged = config.parse(f"{top}\n{out}".encode())
    assert merged.named("Qwen") == config.parse(given.encode()).named("Qwen")
