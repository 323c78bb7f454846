from .study import write_report as write_report
