#!/usr/bin/env bash
# Fetches Apache Kafka's jars into DIR, for the tests with the tag "interop". They find it through KAFKA_LIBS=DIR.
set -euo pipefail

dir=${1:?usage: install-kafka.sh DIR}
version=4.4.0
[[ -f $dir/.complete-$version ]] && exit 0
if ! command -v mvn >/dev/null; then
	echo "Maven is missing. Install it with a JDK of version 17 or later, or set KAFKA_LIBS to the libs folder of a Kafka 4." >&2
	exit 1
fi

project=$(mktemp -d)
trap 'rm -rf "$project"' EXIT
cat >"$project/pom.xml" <<POM
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>tests</groupId>
  <artifactId>kafka</artifactId>
  <version>1</version>
  <dependencies>
    <dependency><groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>$version</version></dependency>
    <dependency><groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version></dependency>
  </dependencies>
</project>
POM
mkdir -p "$dir"
rm -f "$dir"/*.jar "$dir"/.complete-*
mvn -q -B -f "$project/pom.xml" dependency:copy-dependencies -DoutputDirectory="$(realpath "$dir")"
touch "$dir/.complete-$version"
