from .page import Section as Section
from .sources import analyze as analyze
from .study import Report as Report
from .study import write_report as write_report
