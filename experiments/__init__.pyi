from .workload import Outcome as Outcome
from .workload import Result as Result
from .workload import Stage as Stage
from .workload import TrialFailed as TrialFailed
from .workload import Workload as Workload
from .workload import last_json as last_json
from .workload import wait_finished as wait_finished
from .workload import wait_listening as wait_listening
