import json
import re
from collections.abc import Callable
from dataclasses import dataclass


@dataclass
class Synonyms:
    prompt: Callable[[], str]

    def are_shown(self, options):
        prompt = self.prompt()
        return all(
            any(
                re.search(rf"(?<!\w){re.escape(t)}(?!\w)", prompt)
                for t in {str(o), json.dumps(o, default=str).strip('"')}
            )
            for o in options[:64]
        )

    async def among(self, meant, options, written):
        return None
