from .livelink import LiveLink as LiveLink
from .livelink import open_link as open_link
from .report.study import analyze as analyze
from .report.study import write_report as write_report
from .results import Run as Run
from .results import open_run as open_run
from .runner import run_study as run_study
