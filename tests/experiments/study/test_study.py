from collections import Counter
from typing import Annotated

import pytest
from hypothesis import given
from hypothesis import strategies as st
from in_process import laglab
from pydantic import AfterValidator, Field

from laglab.emulator import InputError, make_link
from laglab.experiments import Seconds, Workload
from laglab.experiments.study.order import trial_order
from laglab.experiments.study.shipped import start_study
from laglab.experiments.study.study import load_study
from laglab.harness import check_file

COMMAND = '[workload]\nkind = "command"\nclient = ["true"]\n'


@pytest.fixture
def load(tmp_path):
    def from_text(text):
        (tmp_path / "s.toml").write_text(text)
        return load_study(tmp_path / "s.toml")

    return from_text


def test_conditions_are_the_product_of_vary_over_the_link(load):
    study = load(COMMAND + '[link]\nrtt = "9s"\njitter = "1ms"\n[vary]\nrtt = [0, "0.1s"]\ndown.loss = ["0%", "2%"]\n')
    assert [(c.rtt_ms, c.factors) for c in study.conditions] == [
        (rtt, {"down_loss_pct": loss}) for rtt in (0, 100) for loss in (0, 2)
    ]
    assert study.conditions[3].links == [make_link(rtt="100ms", jitter="1ms", down={"loss": "2%"})]


def test_every_impairment_can_be_varied(load):
    levels = {
        "jitter": '"2ms"', "distribution": '"pareto"', "reorder": "true", "loss": '"1%"', "loss_burst": "3",
        "duplicate": '"1%"', "rate": '"1Mbit/s"', "queue_packets": "9", "schedule": '[{ at = "1s", loss = "100%" }]',
    }  # fmt: skip
    (condition,) = load(
        COMMAND + "[vary]\n" + "".join(f"{key} = [{level}]\n" for key, level in levels.items())
    ).conditions
    assert list(condition.factors.values())[:-1] == [2, "pareto", True, 1, 3, 1, 1000, 9]
    assert len(condition.links[0].up.steps) == 2


def test_a_workload_setting_and_a_players_link_can_be_factors(load):
    study = load(
        COMMAND + '[link]\nrtt = "20ms"\n[vary]\n"workload.timeout" = ["2min"]\n"player1.down.delay" = ["70ms"]\n'
    )
    (condition,) = study.conditions
    assert (condition.workload.timeout, condition.rtt_ms) == (120, 80)
    assert condition.factors == {"timeout_s": 120, "player1_down_delay_ms": 70}
    assert (study.player_factors, study.delay_factors) == ({"player1_down_delay_ms": 1}, ["player1_down_delay_ms"])


def test_a_factor_is_known_by_its_setting_and_not_by_the_start_of_its_name(load):
    study = load(
        '[workload]\nkind = "fps"\n[vary]\n"workload.players" = [2, 3]\nrtt = ["9ms"]\n"player2.loss" = ["1%"]\n'
    )
    assert study.factors == ["players", "player2_loss_pct"]
    assert (study.player_factors, study.delay_factors) == ({"player2_loss_pct": 2}, [])


def test_a_condition_that_leaves_a_factor_alone_shows_the_value_in_force(load):
    study = load(COMMAND + '[link]\nloss = "3%"\n[[condition]]\n"down.loss" = "9%"\n[[condition]]\nlabel = "plain"\n')
    assert [condition.factors for condition in study.conditions] == [{"down_loss_pct": 9}, {"down_loss_pct": 3}]


def test_all_errors_are_reported_together(load):
    text = 'sed = 1\n[workload]\nkind = "command"\nclient = "ls"\n[link]\njiter = "5ms"\n'
    text += '[vary]\nrtt = ["1ms", 100]\n[design]\nrepeats = 0\n'
    with pytest.raises(InputError) as caught:
        load(text)
    lines = str(caught.value).splitlines()[1:]
    expected = [(1, "'seed'"), (4, "a list"), (6, "'jitter'"), (8, '"100ms"'), (10, "greater than or equal to 1")]
    assert len(lines) == len(expected)
    for line, (number, words) in zip(lines, expected, strict=True):
        assert f"s.toml:{number}: " in line
        assert words in line


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('name = "x"\n', "workload: this key is needed"),
        ('[workload]\nkind = "explor"\n', "did you mean 'explore'"),
        (COMMAND + '[link]\ndelay = "1ms"\n[vary]\nrtt = ["1ms"]\n', "rtt or delay, not both"),
        (COMMAND + '[vary]\nrtt = "1ms"\n', "list of levels"),
        (COMMAND + "[vary]\nrtt = []\n", "list of levels"),
        (COMMAND + '[vary]\nrtt = ["0.1s", "100ms"]\n', "are the same"),
        (COMMAND + '[vary]\n"dwn.delay" = ["1ms"]\n', "did you mean 'down'"),
        (COMMAND + '[vary]\n"player2.rtt" = ["1ms"]\n', "only 1 behind a link"),
        (COMMAND + '[design]\nsubject = "loss"\n', "not a key of"),
        (COMMAND + "[design]\nrepeats = 1000000000\n", "more than the limit"),
        (COMMAND + "[vary]\n" + "".join(f"k{n} = [1, 2, 3]\n" for n in range(40)), "more than the limit"),
        (COMMAND + '[background]\nprotocol = "udp"\n', "needs a rate"),
        (COMMAND + "timeout = 60\n", 'did you mean "60s"'),
        ("workload = 3\nlink = 3\nvary = 3\n", "should be a table"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_bad_study_is_refused_with_its_cause(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text)


def test_a_misspelled_shipped_study_is_named():
    with pytest.raises(InputError, match="did you mean 'quickstart'"):
        load_study("quikstart")


@given(st.integers(1, 12), st.integers(1, 6), st.integers(0, 2**63))
def test_each_block_holds_every_condition_once(conditions, repeats, seed):
    trials = trial_order(conditions, repeats, seed)
    assert trials == trial_order(conditions, repeats, seed)
    assert [trial.number for trial in trials] == list(range(1, conditions * repeats + 1))
    for block in range(repeats):
        assert {t.condition for t in trials[block * conditions : (block + 1) * conditions]} == set(
            range(1, conditions + 1)
        )


def test_every_order_is_about_as_likely():
    orders = Counter(tuple(trial.condition for trial in trial_order(3, 1, seed)) for seed in range(3000))
    assert len(orders) == 6
    assert all(420 < count < 580 for count in orders.values())


def test_init_writes_a_study_that_plans_and_never_overwrites(tmp_path):
    laglab("init", "mine", cwd=tmp_path)
    assert "9 trials of 3 conditions" in laglab("plan", "mine.toml", cwd=tmp_path).stdout
    (tmp_path / "mine.toml").write_text("precious")
    laglab("init", "mine.toml", "--from", "quickstart", cwd=tmp_path, status=2)
    assert (tmp_path / "mine.toml").read_text() == "precious"


def test_a_plug_ins_setting_never_takes_the_name_of_another_column(load, monkeypatch):
    class Seeded(Workload):
        seed: int = 0
        reorder: bool = False

    monkeypatch.setattr("laglab.experiments.study.condition_reader.workload_class", lambda kind: Seeded)
    vary = '[vary]\n"workload.seed" = [7]\n"workload.reorder" = [true]\nreorder = [false]\n'
    study = load(f'[workload]\nkind = "seeded"\n{vary}[design]\nsubject = "workload.seed"\n')
    assert study.conditions[0].factors == {"workload_seed": 7, "workload_reorder": True, "reorder": False}
    assert study.subject == "workload_seed"


def test_only_a_setting_of_the_type_seconds_gets_the_suffix_of_seconds(load, monkeypatch):
    class Timed(Workload):
        plain: Seconds = 1.0
        optional: Annotated[Seconds, Field(le=60)] | None = None
        several: list[Seconds] = Field(default=[])
        parser: str = Field(default="parse_duration_s", description="Unlike parse_duration_s, it is a word.")

    monkeypatch.setattr("laglab.experiments.study.condition_reader.workload_class", lambda kind: Timed)
    vary = 'plain = ["1min"]\noptional = ["5ms"]\nseveral = [["1s", "2s"]]\nparser = ["x"]\n'
    (condition,) = load(f'[workload]\nkind = "timed"\n[vary.workload]\n{vary}').conditions
    assert condition.factors == {"plain_s": 60, "optional": 0.005, "several": '["1s", "2s"]', "parser": "x"}


def test_a_findings_code_does_not_depend_on_the_words_in_a_value_or_a_message(tmp_path, monkeypatch):
    def refuse(army):
        raise ValueError("this army, alas, has no units")

    class Armed(Workload):
        army: Annotated[str, AfterValidator(refuse)] = ""
        pause: Seconds = 1.0

    monkeypatch.setattr("laglab.experiments.study.condition_reader.workload_class", lambda kind: Armed)
    (tmp_path / "s.toml").write_text('[workload]\nkind = "armed"\narmy = ""\npause = 5\n[link]\nrtt = "has no unit"\n')
    findings = check_file(tmp_path / "s.toml")
    assert [finding.code for finding in findings] == ["bad-value", "missing-unit", "bad-value"]
    assert findings[0].message == "this army, alas, has no units"


def test_a_new_study_can_start_from_one_saved_on_windows_and_keeps_the_names_in_its_tables(tmp_path):
    text = COMMAND + '[[session.question]]\nname = "fun"\n'
    (tmp_path / "old.toml").write_text(text, encoding="utf-16")
    start_study(tmp_path / "new.toml", str(tmp_path / "old.toml"))
    assert (tmp_path / "new.toml").read_text() == text


def test_a_study_with_too_many_values_over_its_conditions_is_refused_at_its_largest_table(load):
    def comparing(count):
        names = [f"c{number}" for number in range(count)]
        commands = "".join(f'{name} = ["curl", "{name}"]\n' for name in names)
        return f'[workload]\nkind = "command"\n[workload.commands]\n{commands}[vary]\n"workload.command" = {names}\n'

    assert [each.workload.command for each in load(comparing(30)).conditions] == [f"c{n}" for n in range(30)]
    with pytest.raises(InputError, match=r"workload\.commands: 4,000 conditions.*too-large"):
        load(comparing(4000))
