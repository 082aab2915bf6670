"""An outlook in plain sentences."""

from floodline_collector.model.outlook import Outlook, Skill, Trend
from floodline_common.text import count_of


def describe_outlook(outlook: Outlook) -> list[str]:
    if outlook.probability is None or outlook.skill is None:
        return [f"No probability of an attack: {outlook.reason}.", describe_trend(outlook.trend)]
    return [
        f"Probability of an attack: {_percent(outlook.probability)} "
        f"(usually {_percent(outlook.skill.usual_probability)}).",
        describe_trend(outlook.trend),
        *describe_skill(outlook.skill),
    ]


def describe_trend(trend: Trend) -> str:
    if not trend.posts:
        return "Negative posts: no data for the last 7 whole days."
    recent = f"{trend.negative / trend.posts:.0%} of {count_of(trend.posts, 'post')} in the last 7 whole days"
    if trend.direction == "too little history":
        return f"Negative posts: {recent}; too little history for a trend."
    earlier = trend.earlier_negative / trend.earlier_posts
    return f"Negative posts: {trend.direction}, {recent}, against {earlier:.0%} before."


def describe_skill(skill: Skill) -> list[str]:
    low, high = skill.area_interval
    controls = ", ".join(f"{name} {area:.2g}" for name, area in skill.controls.items())
    return [
        f"Measured on {skill.days:,} held-out days, {skill.first_day} to {skill.last_day}: "
        f"the model expected {skill.expected_attacks:.1f} attacks, and {skill.attacks} came.",
        f"Precision-recall area: {skill.area:.2g} ({low:.2g} to {high:.2g}), "
        f"against chance {skill.usual_probability:.2g}, {controls}.",
    ]


def _percent(probability: float) -> str:
    if probability < 0.001:
        return "under 0.1%"
    if probability > 0.99:
        return "over 99%"
    return f"{probability:.1%}" if probability < 0.1 else f"{probability:.0%}"
