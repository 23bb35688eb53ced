import pytest

from tests.support.chart_repository import ChartRepository


@pytest.fixture
def route(helm_shop):
    """Installs the oldest chart of a history, and gives the command that follows the route to the newest."""
    with ChartRepository(helm_shop.sh) as charts:

        def install(history):
            charts.fill(history)
            charts.add()
            helm_shop.helm("install", "local/shop", "--version", next(iter(history)))
            helm_shop.sh.wait_established(helm_shop.name)
            return lambda *more, **how: helm_shop.guarded(
                "upgrade", "local/shop", "--follow-route", *more, **how
            )

        yield install
