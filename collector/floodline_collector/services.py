"""A service: a name with networks, agents and keywords."""

from pydantic import Field

from floodline_common.settings import Network, Section

DEFAULT_SERVICE = "default"


class Service(Section):
    name: str = Field(default=DEFAULT_SERVICE, pattern=r"^[\w][\w .-]{0,63}$")
    networks: tuple[Network, ...] = ()
    # Agent names; `*` is a wildcard.
    agents: tuple[str, ...] = ()
    # Words and handles that mark a post as being about the service.
    keywords: tuple[str, ...] = ()
    # The company's own accounts, whose posts are no reports.
    accounts: tuple[str, ...] = ()
    followers: int | None = Field(default=None, gt=0)
