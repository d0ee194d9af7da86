# SPDX-License-Identifier: LGPL-2.1-or-later
"""Gives each test that asks for `sbckpt_guest` a guest at one checkpoint, by rewinding it."""

from collections.abc import Iterator, Mapping
from typing import Any

import pytest

from sbckpt import Error, Guest, Store

_HELP = "the checkpoint at which each test finds sbckpt_guest"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("sbckpt").addoption("--sbckpt-checkpoint", metavar="ID", help=_HELP)
    parser.addini("sbckpt_checkpoint", _HELP)


class GuestKeeper:
    """Keeps one guest from test to test."""

    def __init__(self) -> None:
        self._guest: Guest | None = None
        self._made_for: tuple[Store, str, Mapping[str, Any]] | None = None
        self._id = ""

    def reset(self, store: Store, checkpoint: str, options: Mapping[str, Any]) -> Guest:
        """A guest that has ended, or whose machine a test has changed, is restored anew."""
        is_same = self._made_for == (store, checkpoint, options)
        if self._guest and is_same:
            try:
                self._guest.rewind(self._id)
                self._guest.qmp("cont")
                return self._guest
            except Error:
                pass
        self.close()
        if not is_same:  # so @latest stays what it was for the first test
            self._id, self._made_for = store.resolve(checkpoint), (store, checkpoint, options)
        self._guest = store.restore(self._id, **options)
        return self._guest

    def close(self) -> None:
        guest, self._guest = self._guest, None
        if guest:
            guest.close()


@pytest.fixture(scope="session")
def _sbckpt_keeper() -> Iterator[GuestKeeper]:
    keeper = GuestKeeper()
    yield keeper
    keeper.close()


@pytest.fixture(scope="session")
def sbckpt_store() -> Store:
    """The store, as cpstore finds it. Override this to choose another."""
    return Store()


@pytest.fixture(scope="session")
def sbckpt_checkpoint(pytestconfig: pytest.Config) -> str:
    """The id that --sbckpt-checkpoint gives. Override this to make or choose another."""
    given = pytestconfig.getoption("sbckpt_checkpoint") or pytestconfig.getini("sbckpt_checkpoint")
    if not given:
        pytest.fail("give --sbckpt-checkpoint=ID, or set sbckpt_checkpoint", pytrace=False)
    return str(given)


@pytest.fixture(scope="session")
def sbckpt_options() -> Mapping[str, Any]:
    """Keyword arguments for Store.restore. Override this to give some."""
    return {}


@pytest.fixture
def sbckpt_guest(
    _sbckpt_keeper: GuestKeeper,
    sbckpt_store: Store,
    sbckpt_checkpoint: str,
    sbckpt_options: Mapping[str, Any],
) -> Guest:
    """A running guest, as it was at the checkpoint."""
    return _sbckpt_keeper.reset(sbckpt_store, sbckpt_checkpoint, sbckpt_options)
