from .addresses import in_network as in_network
from .matching import match_packets as match_packets
from .reader import read_capture as read_capture
