"""Which column plays which part in the tables of links, turns, nodes and trips."""

from collections.abc import Mapping
from typing import ClassVar

from cirl_envs.tables.roles import Roles


class NetworkRoles(Roles):
    """After `match`, the `unread` headers are the table's attributes."""

    list_keys = ()
    optional: ClassVar[tuple[str, ...]] = ()

    def match(self, headers: list[str]) -> list[str]:
        """Give each part its header, and return the headers in use."""
        self._assign(headers, ())
        self.unread = [h for h in headers if h and h not in self.headers.values()]
        for role, synonyms in self.synonyms.items():
            self._guess(role, synonyms.split())
        self._require_parts(headers, [role for role in self.parts if role not in self.optional])
        return [*self.headers.values(), *self.unread]


class LinkRoles(NetworkRoles):
    parts = ("link", "from", "to")
    optional = ("link",)
    synonyms: ClassVar[Mapping[str, str]] = {
        "link": "link_id edge edge_id id",
        "from": "from_node from_node_id source init_node tail a_node u",
        "to": "to_node to_node_id target term_node head b_node v",
    }


class TurnRoles(NetworkRoles):
    parts = ("link", "next_link")
    synonyms: ClassVar[Mapping[str, str]] = {
        "link": "link_id from_link in_link ib_link_id",
        "next_link": "next_link_id to_link out_link ob_link_id",
    }


class NodeRoles(NetworkRoles):
    parts = ("node", "x", "y")
    synonyms: ClassVar[Mapping[str, str]] = {
        "node": "node_id id osmid",
        "x": "x_coord lon lng longitude",
        "y": "y_coord lat latitude",
    }


class TripRoles(NetworkRoles):
    parts = ("trip", "link", "node", "step", "group")
    optional = parts[1:]
    synonyms: ClassVar[Mapping[str, str]] = {
        "trip": "trip_id route route_id path path_id trajectory trajectory_id episode episode_id",
        "link": "link_id edge edge_id",
        "node": "node_id",
        "step": "order sequence seq link_sequence link_seq node_sequence node_seq",
    }

    def match(self, headers: list[str]) -> list[str]:
        """Keep one of `link` and `node`: the one that was asked for, or else `link`."""
        super().match(headers)
        if self.given.get("node") and not self.given.get("link"):
            self.headers.pop("link", None)
        if "link" in self.headers or "node" not in self.headers:
            self._require_parts(headers, ["link"])
            self.headers.pop("node", None)
        return list(self.headers.values())
