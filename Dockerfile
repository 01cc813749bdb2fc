FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY cmd cmd
COPY plugin plugin
ARG VERSION=dev
RUN CGO_ENABLED=0 go build -trimpath -ldflags "-s -w -X main.version=$VERSION" -o /connect ./cmd/connect && mkdir -p /empty/tmp && chmod 1777 /empty/tmp

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
# For the files that verify sorts, and the key index of cdc_iceberg.
COPY --from=build /empty/ /
COPY --from=build /connect /connect
USER 65534:65534
ENTRYPOINT ["/connect"]
