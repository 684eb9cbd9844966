"""The administrator's pages, over the history and the learner. They use no script."""
