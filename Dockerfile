FROM python:3.15-slim

WORKDIR /source
# By name, so that no secrets.toml gets into the image.
COPY pyproject.toml requirements.txt README.md LICENSE app.py ./
COPY .streamlit/config.toml .streamlit/
COPY kiosko_dq kiosko_dq
COPY pages pages
COPY data data
RUN pip install --no-cache-dir '.[notify]'
RUN useradd --create-home --uid 10001 kiosko && install -d -o kiosko /data

USER 10001
WORKDIR /home/kiosko
ENV KIOSKO_DQ_HOME=/data
ENV STREAMLIT_SERVER_HEADLESS=true
VOLUME /data
EXPOSE 8501
ENTRYPOINT ["kiosko-dq"]
CMD ["app", "--address", "0.0.0.0"]
