"""The paper's six attacks. Only this part imports ART."""
