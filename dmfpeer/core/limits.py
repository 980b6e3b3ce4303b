"""Stated limits. Each lies well above real use, and bounds the memory or the bytes of a peer."""

# Members and targets in one cluster, dead ones included. Each costs about 1.5 kB on every peer.
MAX_MEMBERS = 20_000
# Twice what Linux allows a host name.
MAX_NAME_BYTES = 128
# A card with its tags must fit in one ordinary exchange.
MAX_TAGS = 32
MAX_TAG_BYTES = 1024
MAX_SERVICES = 32
# An update takes time in proportion to the neighbors.
MAX_NEIGHBORS = 1024
# Results for targets travel with the record of each peer that probes them.
MAX_TARGETS = 32
MAX_TARGET_TAG_BYTES = 2048
MAX_CLUSTER_TARGETS = 1024
# Unreachable peers that one record lists. Both ends list a pair, so twice as many are known.
MAX_LISTED_CUTS = 128
# One exchange body. The largest that a peer sends, a page of a newcomer's first sync, is a quarter of it.
MAX_BODY_BYTES = 256 * 1024
# Outside this range a sample is a fault of a clock or a program, not an RTT.
MIN_RTT_MS = 0.001
MAX_RTT_MS = 30_000.0
# The history of incidents.
MAX_INCIDENTS = 1000
MAX_HISTORY_S = 7 * 24 * 3600
# Incidents that correct answers and are watched at one time. Each has a bit in a 64-bit column.
MAX_LASTING_INCIDENTS = 62
# What one side of an incident may list: about 2,000 usual names, and sites.
MAX_EXTENT_BYTES, MAX_EXTENT_SITES = 32 * 1024, 512
MIN_INTERVAL_S = 0.02
MAX_INTERVAL_S = 60.0

# What a peer keeps of things that could grow without end; the oldest go first.
MAX_LOST = 16  # addresses of forgotten members, which are still tried so that any partition heals
MAX_FORMER_HOSTS = 4
MAX_DOUBTS = 16
MAX_CARD_NEWS, MAX_RECORD_NEWS = 256, 8
MAX_HELD_TICKETS = 1024
MAX_WAITING_PROBES = 16
MAX_SCORES = 64
MAX_ORIGINS = 64  # askers whose rankings are held steady
MAX_CASES, MAX_LETTERS = 4, 8
# Hosts that one step of learning or choosing looks at. Past these it takes a sample.
MAX_COMPARED, MAX_SEARCHED, MAX_LANDMARKS, MAX_PROBERS = 256, 2048, 32, 64
