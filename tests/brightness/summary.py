def describe(result):
    return f"The mean is {result['mean'].mean():.3g}."


def tables(result):
    return {"brightness": result.to_dataframe().reset_index()}
