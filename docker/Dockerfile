# From the root of the checkout:
#
#   docker build -t remnant -f docker/Dockerfile .
#   docker build -t remnant -f docker/Dockerfile --build-arg TORCH_INDEX= .    # PyTorch's default build, with CUDA
#
# Any base with Python 3.14 or later and pip will do. If it has PyTorch, that build is kept.
ARG BASE=python:3.14-slim
FROM ${BASE}

ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
ARG PIP_BREAK_SYSTEM_PACKAGES=1
ARG PIP_NO_CACHE_DIR=1

RUN python -m pip show --quiet torch \
    || python -m pip install ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} torch torchvision

COPY . /tmp/remnant
RUN python -m pip install '/tmp/remnant[text]' && rm -r /tmp/remnant

# Compose replaces the user with the owner of the run folder, who has no entry in /etc/passwd.
ENV HOME=/tmp USER=remnant PYTHONUNBUFFERED=1
USER 10001:10001
WORKDIR /tmp
CMD ["launcher", "--help"]
