class Checkpoint:
    @classmethod
    def open(cls, folder, data, candidates, arrays, scoring):
        return None
