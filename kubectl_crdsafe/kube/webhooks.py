"""Why a webhook cannot answer."""


class MissingService(str):
    """The reason, where it is that the webhook's Service does not exist: a chart may yet create that."""
