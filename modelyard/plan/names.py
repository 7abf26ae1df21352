"""What a stack's own objects are called in Swarm."""

from dataclasses import dataclass

from modelyard.stackfile.edge import Edge
from modelyard.stackfile.values import slug


@dataclass(frozen=True)
class Names:
    stack: str

    @property
    def models(self) -> str:
        return f"{slug(self.stack)}-models"

    @property
    def edge(self) -> str:
        return f"{slug(self.stack)}-edge"

    @property
    def control(self) -> str:
        return f"{slug(self.stack)}-control"

    @property
    def server(self) -> str:
        return f"{self.control}_server"

    @property
    def applications(self) -> str:
        return f"{slug(self.stack)}-applications"

    @property
    def models_network(self) -> str:
        return f"{self.models}_private"

    @property
    def stamps_volume(self) -> str:
        return f"{self.models}_checked_weights"

    def hub_secret(self, name: str) -> str:
        return f"{self.models}_hub-{name}"

    def model(self, name: str) -> str:
        return f"{self.models}_{slug(name)}"

    def edge_network(self, edge: Edge) -> str:
        """Where Traefik meets the applications."""
        return (edge.discovery and edge.discovery.network) or f"{self.edge}_public"

    def is_reserved(self, name: str) -> bool:
        """Swarm's names are unique whatever their case."""
        return f"{name.lower()}_".startswith(
            tuple(f"{own}_" for own in (self.models, self.edge, self.control, self.applications))
        )
