"""The columns that every table of trials has, whose names no factor or outcome can take."""

from collections.abc import Collection

from laglab.tables.limits import TIMED_OUT
from laglab.text import encodable

LEADING = ["trial", "status", "rtt_ms", "delivered_rtt_ms", "faithful", "block", "condition"]
PER_DIRECTION = ["delay_ms", "jitter_ms", "loss_pct", "reordered_pct", "overflow_pct"]
TRAILING = [
    *(f"delivered_{direction}_{name}" for name in PER_DIRECTION for direction in ("up", "down")),
    *("recorder_drops", "cpu_wait_ms", "attempt", "seed", "lane", "started", "attempt_s", "folder", "reason"),
]
PLACE = ["machine", "station", "base_rtt_ms", "local_latency_ms", "station_frame_rate"]  # only where they are known
CHANGING = ["span_rtt_ms", "delay_changes"]  # only where the requested delay changed during a trial
PEOPLE_COLUMNS = ("participant", "role", "practice", "position", "played_by")  # only in a study with people
SEAT_COLUMNS = ("input_delay_ms", "input_delay_p95_ms", "page_frame_rate")  # where people play a built-in game
BROWSER_COLUMNS = (
    "page_browser",
    "page_screen_width_px",
    "page_screen_height_px",
    "page_pixel_ratio",
    "page_refresh_hz",
)
PARTICIPANT_COLUMNS = ("participant", "party", "sequence", "enrolled")  # of participants.csv
CONSENT_COLUMN = "consent_accepted"  # of participants.csv, where the study asks for consent
EXTENSION = "run_extension"  # only in a run that was extended
RESERVED_COLUMNS = frozenset([*LEADING, *TRAILING, *PLACE, *CHANGING, "player", EXTENSION, TIMED_OUT])


def outcome_columns(names: Collection[str], factors: Collection[str]) -> dict[str, str]:
    """Each outcome's column. One keeps its name, unless trials.csv has a column of that name already."""
    taken = {*RESERVED_COLUMNS, *factors, ""}
    columns = {}
    for name in names:
        column = encodable(name)
        while column in taken or (column != name and column in names):
            column = f"outcome_{column}"
        taken.add(column)
        columns[name] = column
    return columns
