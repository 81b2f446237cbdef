"""A property test gets the same examples in every run, whichever tests have shared its process."""

from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers


def seed_property_tests():
    settings.register_profile(
        "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
    )
    settings.load_profile("seeded")
    # hypothesis also draws on the literals of whatever modules are loaded by then, and has no setting against it.
    providers._get_local_constants = providers.Constants
