from .fold_models import move_bound as move_bound
