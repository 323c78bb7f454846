"""From `[link]`, `[path.NAME]` and `[access.NAME]` to the links between a trial's hosts."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from laglab.errors import InputError
from laglab.units import NS_PER_MS, format_duration

from ...emulator.config.findings import Key, Problem
from ...emulator.config.resolve import Resolver
from ...emulator.config.settings import LinkSettings
from ...emulator.config.validation import nearest, validate
from ...emulator.link import MAX_DELAY_NS, Link
from ..workloads.protocol import NamedHost
from .factors import player_named
from .mesh import LINK, MATRIX, MAX_HOSTS, HostPath, Mesh, access_label
from .network_settings import PathSettings, PlayerLink, SharedLink, sets_delay
from .site_matrix import SiteMatrix

TableKind = TypeVar("TableKind", bound=LinkSettings)
_SHARED: Key = ("link",)
_MATRIX_KEY: Key = ("link", "matrix")


class _Layer(NamedTuple):
    """A table, and where the file has it. It overrides the layers before it."""

    key: Key
    table: LinkSettings


@dataclass(frozen=True)
class Wiring:
    """The links of one condition. Without a mesh, each client is behind its own, and there are no others."""

    links: Sequence[Link]  # from each client to the server; none where the workload names its hosts
    mesh: Mesh | None
    settings: Mapping[str, Any]  # `link`, `path` and `access`, as validated
    by_table: Mapping[Key, Link]  # what each table gives, over those beneath it


class NetworkReader:
    """Reads the networks of one file, and each trace or matrix that they name once."""

    def __init__(self, folder: Path) -> None:
        self.resolver = Resolver(folder)
        self.matrix = cache(lambda name, unit: SiteMatrix(folder / Path(name).expanduser(), unit))

    def read(
        self, tables: Mapping[str, Any], named: Sequence[NamedHost], clients: int | None, *, as_mesh: bool = False
    ) -> tuple[Wiring, list[Problem]]:
        """With no `named` hosts, they are a server and its `clients`. With neither, only the tables are checked.

        `as_mesh` asks for a mesh even where no table needs one.
        """
        reading = _NetworkReading(self, tables)
        wiring = reading.wiring(named, clients, as_mesh=as_mesh)
        return wiring, list(dict.fromkeys(reading.problems))


def _table_name(key: Key) -> str:
    return ".".join(map(str, key))


def _names_of(host: NamedHost) -> list[str]:
    """The closest first."""
    return [host.name, host.group, host.site]


def _specificity(name: str, host: NamedHost) -> int:
    """How closely a name in `between` or `[access]` picks out a host. Zero if it does not fit."""
    names = _names_of(host)
    return len(names) - names.index(name) if name and name in names else 0


def _pairs(hosts: Sequence[NamedHost]) -> list[tuple[NamedHost, NamedHost]]:
    """Each two hosts, in the direction that is up: from a client to a server, or else toward the earlier host."""
    servers_first = sorted(hosts, key=lambda host: host.is_client)
    return [(later, earlier) for earlier, later in itertools.combinations(servers_first, 2)]


class _NetworkReading:
    """The network of one condition. Where a table has problems, something valid stands in for it."""

    def __init__(self, reader: NetworkReader, tables: Mapping[str, Any]) -> None:
        self._reader = reader
        self.problems: list[Problem] = []
        self._resolved: dict[object, Link] = {}
        self._labels: dict[str, list[str]] = defaultdict(list)  # of the links that each table sets
        written = dict(tables.get("link", {}))
        of_players = {name: written.pop(name) for name in list(written) if player_named(name)}
        self._shared = self._valid(SharedLink, written, _SHARED) or SharedLink()
        self._players = self._valid_tables(PlayerLink, of_players, "link")
        self._paths = self._valid_tables(PathSettings, tables.get("path", {}), "path")
        self._access = self._valid_tables(LinkSettings, tables.get("access", {}), "access")
        self._matrix = self._read_matrix()
        self._paths_by_ends: dict[frozenset[str], list[tuple[int, str]]] = defaultdict(list)  # with places in the file
        for place, (name, table) in enumerate(self._paths.items()):
            self._paths_by_ends[frozenset(table.between)].append((place, name))

    def _refuse(self, key: Key, message: str, code: str = "conflict") -> None:
        self.problems.append(Problem(key, code, message))

    def _valid(self, kind: type[TableKind], table: Any, key: Key) -> TableKind | None:
        if not isinstance(table, dict):
            self._refuse(key, f"should be a table; write link keys under [{key[0]}.NAME]", "bad-value")
            return None
        settings, found = validate(kind, table)
        self.problems += [problem.under(*key) for problem in found]
        return settings

    def _valid_tables(self, kind: type[TableKind], tables: Mapping[str, Any], under: str) -> dict[str, TableKind]:
        found = {name: self._valid(kind, table, (under, name)) for name, table in tables.items()}
        return {name: table for name, table in found.items() if table}

    def _read_matrix(self) -> SiteMatrix | None:
        shared = self._shared
        if not shared.matrix:
            for name in sorted({"matrix_scale", "matrix_unit"} & shared.model_fields_set):
                self._refuse((*_SHARED, name), "this is for a matrix, and there is none")
            return None
        if sets_delay(shared):
            self._refuse(_MATRIX_KEY, "a matrix gives the round trips, so leave out rtt and delay; vary matrix_scale")
        try:
            matrix = self._reader.matrix(shared.matrix, shared.matrix_unit)
        except InputError as error:
            self._refuse(_MATRIX_KEY, str(error), "bad-value")
            return None
        self.problems += [Problem(_MATRIX_KEY, "doubtful-row", text) for text in matrix.warnings]
        return matrix

    def _link(self, layers: Sequence[_Layer], rtt_ns: int | None = None, *, is_last_reversed: bool = False) -> Link:
        """Resolve layers of settings into a link. `rtt_ns` is from the matrix, and overrides only the first layer."""
        known_as = (rtt_ns, is_last_reversed, *(layer.key for layer in layers))
        if known_as not in self._resolved:
            stack = list(layers)
            if rtt_ns is not None:
                stack.insert(1, _Layer(_MATRIX_KEY, LinkSettings.model_construct(rtt=rtt_ns)))
            link, found = self._reader.resolver.link(stack, reversed_key=stack[-1].key if is_last_reversed else None)
            self.problems += found
            self._resolved[known_as] = link or Link()
        return self._resolved[known_as]

    def wiring(self, named: Sequence[NamedHost], clients: int | None, *, as_mesh: bool) -> Wiring:
        shared = _Layer(_SHARED, self._shared)
        by_table = {_SHARED: self._link([shared])}
        for under, tables in (("link", self._players), ("path", self._paths)):
            for name, table in tables.items():
                by_table[under, name] = self._link([shared, _Layer((under, name), table)])
        for name, table in self._access.items():
            by_table["access", name] = self._link([_Layer(("access", name), table)])
        settings = {"link": dict(self._shared) | self._players, "path": self._paths, "access": self._access}
        wiring = Wiring([], None, settings, by_table)
        if named:
            return replace(wiring, mesh=self._mesh(self._placed(named), has_one_server=False))
        if not clients:
            return wiring
        hosts = self._server_and_clients(clients)
        if as_mesh or self._shared.matrix or self._paths or self._access:
            mesh = self._mesh(hosts, has_one_server=True)
            return replace(wiring, links=[path.link for path in mesh.axis_paths], mesh=mesh)
        if any(host.site for host in hosts):
            self._refuse(_SHARED, "sites are for a matrix or a [path.NAME], and there is neither")
        players = range(1, clients + 1)
        return replace(wiring, links=[by_table.get(("link", f"player{n}"), by_table[_SHARED]) for n in players])

    def _placed(self, hosts: Sequence[NamedHost]) -> list[NamedHost]:
        """Named hosts, each at its site."""
        for name in self._players:
            self._refuse((*_SHARED, name), "these hosts have names; use [path.NAME] or [access.NAME]")
        if self._shared.server_site:
            self._refuse((*_SHARED, "server_site"), "these hosts have names; give each its own `site`")
        return [replace(host, site=host.site or self._shared.site or "") for host in hosts]

    def _server_and_clients(self, clients: int) -> list[NamedHost]:
        for name in self._players:
            if (player_named(name) or 0) > clients:
                self._refuse((*_SHARED, name), f"this workload has only {clients} behind a link")
        shared = self._shared
        hosts = [NamedHost("server", "server", shared.server_site or shared.site or "")]
        for player in range(1, clients + 1):
            own = self._players.get(f"player{player}", PlayerLink())
            hosts.append(NamedHost(f"client{player}", "client", own.site or shared.site or "", is_client=True))
        return hosts

    def _mesh(self, hosts: Sequence[NamedHost], *, has_one_server: bool) -> Mesh:
        if not 2 <= len(hosts) <= MAX_HOSTS:
            message = f"a network with a path between any two hosts has from 2 to {MAX_HOSTS}, not {len(hosts)}"
            self._refuse(("workload",), message, "bad-value")
            return Mesh([], [], {}, has_one_server, {})
        self._check_names(hosts)
        server = hosts[0] if has_one_server else None
        paths = [self._path(first, second, server) for first, second in _pairs(hosts)]
        access = {}
        for host in hosts:
            name = max(self._access, key=lambda name: _specificity(name, host), default="")
            if _specificity(name, host):
                access[host.name] = self._link([_Layer(("access", name), self._access[name])])
                self._labels[f"access.{name}"].append(access_label(host.name))
        return Mesh(hosts, paths, access, has_one_server, dict(self._labels))

    def _check_names(self, hosts: Sequence[NamedHost]) -> None:
        known = dict.fromkeys(name for host in hosts for name in (host.group, host.name, host.site) if name)
        used: list[tuple[Key, str]] = [(("access", name), name) for name in self._access]
        for name, table in self._paths.items():
            key = ("path", name, "between")
            used += [(key, end) for end in table.between]
            joined = [host for host in hosts if any(_specificity(end, host) for end in table.between)]
            if len(joined) == 1 and known.keys() >= set(table.between):
                self._refuse(key, f"both ends are the host {joined[0].name}")
        for key, name in used:
            if name not in known:
                self._refuse(key, f"no host or site is called {name!r}; {nearest(name, known)}", "bad-value")

    def _own_table(self, first: NamedHost, second: NamedHost) -> tuple[str | None, bool]:
        """The `[path.NAME]` that names two hosts most closely, and whether it has them the other way round."""
        fits: dict[str, tuple[int, bool]] = {}
        all_ends = map(frozenset, itertools.product(_names_of(first), _names_of(second)))
        candidates = {each for ends in all_ends for each in self._paths_by_ends.get(ends, ())}
        for _, name in sorted(candidates):
            table = self._paths[name]
            for is_reversed, pair in ((True, (second, first)), (False, (first, second))):
                ends = list(map(_specificity, table.between, pair))
                if all(ends) and sum(ends) >= fits.get(name, (0,))[0]:
                    fits[name] = sum(ends), is_reversed
        if not fits:
            return None, False
        closest = max(closeness for closeness, _ in fits.values())
        chosen, *rivals = [name for name, (closeness, _) in fits.items() if closeness == closest]
        for name in rivals:
            self._refuse(("path", name, "between"), f"[path.{chosen}] is for some of the same hosts")
        _, is_reversed = fits[chosen]
        return chosen, is_reversed

    def _path(self, first: NamedHost, second: NamedHost, server: NamedHost | None) -> HostPath:
        """Resolve the path between two hosts. `server` is set for a server with clients, where client N is player N."""
        players = [host.name.replace("client", "player") for host in (second, first) if server and host.is_client]
        shared = _Layer(_SHARED, self._shared)
        stacks = [[shared]]
        if players:
            stacks = [[shared, _Layer((*_SHARED, name), self._players.get(name, PlayerLink()))] for name in players]
        # Between two clients lies the slower of their links.
        layers = max(stacks, key=lambda stack: self._link(stack).slowness)
        name, is_reversed = self._own_table(first, second)
        if name is not None:
            layers.append(_Layer(("path", name), self._paths[name]))

        rtt_ns = None
        overriding = [key for key, table in layers[1:] if sets_delay(table) or table.profile]
        if overriding:
            source = _table_name(overriding[-1])
        elif self._shared.matrix:
            source = MATRIX
            rtt_ns = self._matrix_rtt_ns(first, second, server)
        else:
            source = LINK
        link = self._link(layers, rtt_ns, is_last_reversed=is_reversed)

        joins_client_and_server = first.is_client != second.is_client
        if players and joins_client_and_server:
            label = players[0]
        else:
            if is_reversed:  # keep the order of `between`, so that the path's up is its table's
                first, second = second, first
                link = Link(up=link.down, down=link.up)
            label = f"{first.name}<->{second.name}"
        for key, _ in layers[1:]:
            self._labels[_table_name(key)].append(label)
        return HostPath(
            first.name, second.name, link, label=label, source=source, joins_client_and_server=joins_client_and_server
        )

    def _matrix_rtt_ns(self, first: NamedHost, second: NamedHost, server: NamedHost | None) -> int:
        for host in (first, second):
            if not host.site:
                self._refuse(_MATRIX_KEY, f"the host {host.name} needs a site, to be found in the matrix")
        if not (self._matrix and first.site and second.site):
            return 0
        try:
            rtt_ms = self._matrix.rtt_ms(first.site, second.site)
        except InputError as error:
            self._refuse(_MATRIX_KEY, str(error), "bad-value")
            return 0
        if rtt_ms is None and server and server not in (first, second):
            # A table of clients' pings to servers has none between clients, so they get the slower of their own.
            return max(self._matrix_rtt_ns(client, server, None) for client in (first, second))
        if rtt_ms is None:
            message = f"it has no round trip between {first.site} and {second.site}; fill its gaps with "
            self._refuse(_MATRIX_KEY, message + "`laglab servers predict`, or give the pair a [path.NAME]", "bad-value")
            return 0
        rtt_ns = rtt_ms * self._shared.matrix_scale * NS_PER_MS
        if rtt_ns > 2 * MAX_DELAY_NS:
            limit = format_duration(2 * MAX_DELAY_NS)
            self._refuse(_MATRIX_KEY, f"this gives a round trip of more than the limit of {limit}", "bad-value")
            return 0
        return round(rtt_ns)
