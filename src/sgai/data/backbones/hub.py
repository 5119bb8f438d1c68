"""Asks Hugging Face's cache first, as its client retries for minutes where there is no network."""

from collections.abc import Iterable
from pathlib import Path


def cached_file(repository: str, names: Iterable[str], revision: str | None) -> Path | None:
    """The first of these files that the cache has. Its folder is named after its commit."""
    from huggingface_hub import try_to_load_from_cache

    found = (try_to_load_from_cache(repository, name, revision=revision) for name in names)
    return next((Path(file) for file in found if isinstance(file, str)), None)


def why_unreachable(repository: str, revision: str | None) -> Exception | None:
    """Why nothing can be downloaded, from one request with no retry. None if the hub has it."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url
    from huggingface_hub.errors import EntryNotFoundError

    try:
        get_hf_file_metadata(hf_hub_url(repository, "config.json", revision=revision))
    except EntryNotFoundError:  # the repository is there
        pass
    except Exception as error:  # the hub's versions differ in their HTTP library
        return error
    return None
