"""The precision of each currency that Nautilus has built in."""

_CODES = {
    0: "JPY KRW",
    2: """
        AUD BRL CAD CHF CNH CNY CZK DKK EUR GBP HKD HUF ILS INR MXN NOK NZD PLN RUB SAR SEK SGD THB
        TRY TWD USD XAG XAU XPT ZAR
    """,
    6: "ADA USDC.e XRP XTZ pUSD",
    8: """
        1INCH AAVE ACA APT ARB AVAX BCH BIO BNB BRZ BSV BTC BTTC BUSD CAKE CRV DASH DOGE DOT ENA EOS
        ETH ETHW FDUSD GWEI HYPE JOE LINK LTC LUNA MAMUSD NBT POL PROVE RLUSD SHIB SOL SUI TON TRX
        TRYB TUSD UNI USDC USDP USDT VTC WBTC WSB XBT XEC XLM XMR ZEC
    """,
}

CURRENCY_PRECISIONS = {code: digits for digits, codes in _CODES.items() for code in codes.split()}
