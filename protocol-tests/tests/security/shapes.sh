# Certificates in the shapes that OpenSSL and keytool make. NAME.p12 is the store of NAME.pem.
mkdir shapes && cd shapes
ec() { echo "-newkey ec -pkeyopt ec_paramgen_curve:$1"; }
EC=$(ec P-256)
SAN=subjectAltName=DNS:localhost
CA=basicConstraints=critical,CA:TRUE

store() { openssl pkcs12 -export -in "$1.pem" -inkey "$1.key" $2 -passout env:STORE -out "$1.p12"; }

# own NAME COMMON_NAME OPTIONS
own() {
    openssl req -x509 -nodes -subj "/O=$1/CN=$2" $3 -keyout "$1.key" -out "$1.pem"
    cp "$1.pem" "$1.chain"
    store "$1"
}

# issue NAME ISSUER COMMON_NAME EXTENSIONS [KEY_OPTIONS] [SIGNING_OPTIONS]. No extensions means version 1.
issue() {
    printf '%s\n' $4 >"$1.ext"
    openssl req -nodes ${5:-$EC} -subj "/O=$1/CN=$3" -keyout "$1.key" -out "$1.csr"
    openssl x509 -req -in "$1.csr" -CA "$2.pem" -CAkey "$2.key" ${4:+-extfile $1.ext} $6 -out "$1.pem"
    cat "$1.pem" "$2.chain" >"$1.chain"
    store "$1" "-certfile $2.chain"
}

keytool() { command keytool -J-XX:TieredStopAtLevel=1 -J-XX:+UseSerialGC -noprompt -storepass "$STORE" "$@"; }

# java NAME OPTIONS
java() {
    keytool -genkeypair -alias "$1" -dname "CN=localhost,O=$1" $2 -keystore "$1.p12"
    openssl pkcs12 -in "$1.p12" -passin env:STORE -nokeys | openssl x509 -out "$1.pem"
}

own ca ca "-newkey rsa:2048"
own ca256 ca "$EC"
own ca384 ca "$(ec P-384)"
own ca521 ca "$(ec P-521)"
own capss ca "-newkey rsa-pss"
own caed ca "-newkey ed25519"
own ca448 ca "-newkey ed448"
openssl req -x509 -nodes $EC -subj /O=ca256/CN=ca -keyout twin.key -out twin.pem
openssl req -nodes $EC -subj /CN=cav1 -keyout cav1.key | openssl x509 -req -signkey cav1.key -out cav1.pem
cp cav1.pem cav1.chain

own selfcn localhost "-newkey rsa:2048"
own selfsan other "$EC -addext $SAN"
own selfother other "$EC"
own selfpss localhost "-newkey rsa-pss"
own selfclient localhost "$EC -addext extendedKeyUsage=clientAuth"
own selfcertsign localhost "$EC -addext keyUsage=keyCertSign"
own selfcritical localhost "$EC -addext 1.2.3.4=critical,ASN1:NULL"
openssl req -nodes $EC -subj /CN=localhost -keyout selfold.key | openssl x509 -req -signkey selfold.key -days 0 -out selfold.pem
store selfold

issue v1 ca localhost ""
issue byv1 cav1 localhost ""
issue ipsan ca localhost subjectAltName=IP:127.0.0.1
issue marked ca other "$SAN $CA"
issue policy ca other "$SAN certificatePolicies=critical,1.2.3.4"
issue sha512 ca other $SAN "" -sha512
issue sha512p256 ca256 other $SAN "" -sha512
issue sha512p384 ca384 other $SAN "$(ec P-384)" -sha512
issue p521 ca521 other $SAN "$(ec P-521)"
issue sha512p521 ca521 other $SAN "" -sha512
issue ed25519 caed other $SAN "-newkey ed25519"
issue pss ca other $SAN "-newkey rsa-pss"
issue bypss capss other $SAN "" "-sigopt rsa_pss_saltlen:digest"
issue wild ca other "subjectAltName=DNS:b*.kafka.test"
issue middle ca middle "$CA,pathlen:0 certificatePolicies=critical,1.2.3.4"
issue deep middle localhost ""
issue fenced ca fenced "$CA nameConstraints=critical,permitted;DNS:localhost"
issue inside fenced localhost ""

issue expired ca localhost "" "" "-days 0"
issue lapsed ca lapsed $CA "" "-days 0"
issue bylapsed lapsed localhost ""
issue othercn ca other ""
issue forged ca localhosx ""
openssl x509 -in forged.pem -outform der | LC_ALL=C sed s/localhosx/localhost/ | openssl x509 -inform der >forged.new
mv forged.new forged.pem && store forged
issue ipcn ca 127.0.0.1 ""
issue othersan ca localhost subjectAltName=DNS:other.test
issue client ca localhost extendedKeyUsage=clientAuth
issue byleaf sha512 localhost $SAN
issue byv1leaf v1 localhost $SAN
issue nosign ca nosign "$CA keyUsage=digitalSignature"
issue bynosign nosign localhost $SAN
issue lower middle lower $CA
issue toodeep lower localhost $SAN
issue elsewhere ca elsewhere "$CA nameConstraints=critical,permitted;DNS:other.test"
issue outsidesan elsewhere other $SAN
issue outsidecn elsewhere localhost ""
issue sha1 ca other $SAN "" -sha1
issue rsa1024 ca other $SAN "-newkey rsa:1024"
issue ed448 ca other $SAN "-newkey ed448"
issue by448 ca448 other $SAN
issue longsalt capss other $SAN "" "-sigopt rsa_pss_saltlen:max"

java javarsa "-keyalg RSA"
java javaec "-keyalg EC"
java java384 "-keyalg EC -groupname secp384r1"
java java521 "-keyalg EC -groupname secp521r1"
java javaed "-keyalg EdDSA"
java javapss "-keyalg RSASSA-PSS"
java javadsa "-keyalg DSA"
java javaearly "-keyalg EC -startdate +1d"
keytool -importkeystore -srckeystore javaec.p12 -srcstorepass "$STORE" -deststoretype JKS -destkeystore javaec.jks
keytool -importkeystore -srckeystore v1.p12 -srcstorepass "$STORE" -deststoretype JKS -destkeystore v1.jks

# The recipe in Kafka's manual: a keytool key, signed by OpenSSL, in one store with its CA.
cp javaec.p12 recipe.p12
keytool -certreq -alias javaec -keystore recipe.p12 | openssl x509 -req -CA ca.pem -CAkey ca.key -out recipe.pem
keytool -importcert -alias ca -file ca.pem -keystore recipe.p12
keytool -importcert -alias javaec -file recipe.pem -keystore recipe.p12

openssl pkcs8 -topk8 -in v1.key -passout env:STORE -v1 PBE-SHA1-3DES | cat - v1.pem >pbes1.both
openssl ec -in p521.key | cat - p521.pem >sec1.both
cat ca.pem ca521.pem caed.pem selfcn.pem java*.pem >clients.pem
