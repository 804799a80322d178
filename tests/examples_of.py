from world4scorer.training.data import TrainingData
from world4scorer.training.examples import Examples


def examples_of(store, count, settings, folder, **options):
    """The store's first scenes as training examples, whatever their split. Each must have its later front image."""
    tokens, later = list(store)[:count], [settings.recipe.future_weight > 0] * count
    return Examples(TrainingData(store, tokens, count, 0, later, 0, {}, {}), settings, folder, **options)
