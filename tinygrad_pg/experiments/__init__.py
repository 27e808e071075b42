"""Experiments: configure a run, train it, save it and load it.

A run passes through these files in order:

    settings, defaults      each setting, when it has an effect, and its default value
    config                  one run's env, settings and custom components, to and from settings.json
    build                   from a config to envs, networks, optimizers and a trainer
    train, early_stopping   the loop around the trainer, and when it ends
    run, model_state        the result, which `storage` writes and `load` rebuilds
"""
