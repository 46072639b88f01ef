"""What an RM can do beyond Hadoop's protocol. Code asks for the one capability that it needs."""

from typing import NamedTuple, Self


class Capabilities(NamedTuple):
    """The extensions that an RM has. Without one, the library does as the comment says."""

    has_ask_rules: bool  # An ask with a selector, a gang or the like is refused, and hosts' racks are looked up here.
    has_submit_options: bool  # A class, a first gang or `start_within` is refused.
    has_file_store: bool  # The nodes must see local files where they are.
    has_outputs: bool  # A task with `outputs` is refused.
    has_record: bool  # Tasks are not named to the RM, so the stock AM's next attempt starts the job again.
    has_long_poll: bool  # An AM polls while its asks wait.
    has_preemption_news: bool  # A notice has no deadline or victim, and is never withdrawn.
    has_exit_codes: bool  # An application only succeeds or fails.
    has_why: bool  # An attached job does not say what it waits for.

    @classmethod
    def of(cls, is_treadle: bool) -> Self:
        """Derives the capabilities from the flag in the RM's answer: Treadle's RM has all, and Hadoop's none."""
        return cls._make(is_treadle for _ in cls._fields)
