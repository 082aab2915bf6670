"""Stores with posts and attacks, for the forecaster's tests."""

import hashlib

from onnx import TensorProto, helper

from floodline_collector.forecast.inputs import Inputs
from floodline_collector.model.finding import Finding, Parts
from floodline_collector.model.outlook import ModelCard, PassedModel, Skill
from floodline_collector.model.post import Post
from floodline_common.times import DAY


def add_posts(store, texts_by_day, service="default", **fields):
    store.posts.add(
        service,
        [
            Post(f"{day}-{place}", day * DAY + 60.0 * place, text, f"author{place}", **fields)
            for day, texts in texts_by_day.items()
            for place, text in enumerate(texts)
        ],
    )


def add_incident(store, day, ruling="real", kind="attack", service="default", outbound=False):
    start = day * DAY + 3600.0
    finding = Finding(
        service=service,
        kind=kind,
        target="192.0.2.7",
        outbound=outbound,
        start=start,
        detected=start,
        end=start + 600,
        severity=30,
        parts=Parts(flood=30),
    )
    incident = store.incidents.add(finding, is_open=False)
    if ruling:
        store.incidents.set_ruling(incident, ruling)


def constant_model(probability, services=("default",)):
    """An ONNX file with the forecaster's inputs, made without torch."""
    value = helper.make_tensor("value", TensorProto.FLOAT, [1], [probability])
    graph = helper.make_graph(
        [helper.make_node("Constant", [], ["probability"], value=value)],
        "constant",
        [helper.make_tensor_value_info(name, TensorProto.INT64, [None, None]) for name in Inputs._fields],
        [helper.make_tensor_value_info("probability", TensorProto.FLOAT, [1])],
    )
    onnx = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString()
    skill = Skill(
        first_day="2025-01-01",
        last_day="2025-10-27",
        days=300,
        attacks=15,
        usual_probability=0.05,
        area=0.5,
        area_interval=(0.3, 0.7),
        controls={"the date": 0.05, "the number of posts": 0.06},
        expected_attacks=14.2,
        brier_skill=0.3,
    )
    card = ModelCard(checksum=hashlib.sha256(onnx).hexdigest(), stream="vanilla", services=services, skill=skill)
    return PassedModel(card=card, vocabulary=(), onnx=onnx)
