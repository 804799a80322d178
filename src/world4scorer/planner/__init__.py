"""The `Planner`: preprocessing, selection and inertial re-ranking around a network. It needs no torch of its own."""
