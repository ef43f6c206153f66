from askew.data.files import TableSource


def read_table(source, **options):
    return TableSource(source, **options).whole()
