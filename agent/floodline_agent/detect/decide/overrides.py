"""Traffic that gets no attack verdict whatever the forests make of it, since an everyday cause explains it."""

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.measure.features import FEATURES
from floodline_agent.detect.measure.traffic_class import TrafficClass

Features = NDArray[np.float32]

_FEWEST_BOTS = 10
_REQUESTS_PER_SEGMENT = 0.08
_MOST_KINDS_OF_REQUEST = 16


def overridden(features: Features) -> NDArray[np.bool_]:
    """A row for each forest, a column for each row of `features`."""
    traffic_class = _column(features, "lane")
    requests = (traffic_class == TrafficClass.WEB_REQUEST.value) & are_connected(features)
    segments = traffic_class == TrafficClass.TCP.value
    by_both = (requests & _is_upload(features)) | (segments & _is_sampled_site(features))
    return np.array([by_both | (requests & _is_load_test(features)), by_both])


def are_connected(features: Features) -> NDArray[np.bool_]:
    """Whether the segments belong to real connections."""
    return (_column(features, "handshake_share") > 0.5) | (_column(features, "conversation_packets") > 2)


def _column(features: Features, name: str) -> Features:
    return features[..., FEATURES.index(name)]


def _is_load_test(features: Features) -> NDArray[np.bool_]:
    """A few machines that do not pose as browsers. Only the host's symptoms, with forest B, can convict them."""
    return (2 ** _column(features, "sources") < _FEWEST_BOTS) & (_column(features, "browser_share") < 0.5)


def _is_upload(features: Features) -> NDArray[np.bool_]:
    """Requests begin with a method or a TLS record. Small segments from the middle of a file begin with anything."""
    begin_alike = _column(features, "http_share") + _column(features, "tls_share") >= 0.5
    is_steady = _column(features, "conversation_packets") > 4
    return ~begin_alike & is_steady & (2 ** _column(features, "leads") > _MOST_KINDS_OF_REQUEST)


def _is_sampled_site(features: Features) -> NDArray[np.bool_]:
    """In samples each acknowledgement seems to belong to no connection. Requests beside them show that they do."""
    is_sampled = _column(features, "handshake_share") < 0
    return is_sampled & (2 ** _column(features, "session_ratio") - 1 >= _REQUESTS_PER_SEGMENT)
