# The control plane: modelyard, Pulumi's CLI and git.
FROM pulumi/pulumi-base:3.125.0 AS pulumi-cli
FROM pulumi/pulumi-python:3.125.0 AS pulumi-python

FROM python:3.13-slim
RUN apt-get update && apt-get install -y --no-install-recommends git openssh-client && rm -rf /var/lib/apt/lists/*
COPY --from=pulumi-cli /pulumi/bin/pulumi /usr/local/bin/
COPY --from=pulumi-python /pulumi/bin/*-python* /usr/local/bin/
COPY . /source
RUN pip install --no-cache-dir --constraint /source/requirements.txt '/source[server]' && rm -rf /source
ENTRYPOINT ["modelyard"]
